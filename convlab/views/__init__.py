"""Views: a name, frozen parameters, and a function from them to a figure or to HTML.

Pages, links, notebook cells, embeds and exports all go through `registry`. Nothing here imports
Streamlit, and only the modules that workers run import torch.
"""
