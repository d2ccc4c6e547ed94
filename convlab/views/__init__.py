"""A view has a name, frozen parameters, and a function that draws a figure or HTML from them.

Pages, links, notebook cells, embeds and exports all go through `registry`. Nothing here imports
Streamlit, and only the modules that workers run import torch.
"""
