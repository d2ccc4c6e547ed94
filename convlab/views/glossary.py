"""The meaning of each word that the pages use, for tooltips and for the list under a view."""

MEANINGS = {
    "exact": (
        "The result equals the true result, rounded to the dtype. "
        "That one rounding is still an error, and can use much of the budget."
    ),
    "rounding": "Every element is within its budget, so the differences are only rounding. It passes.",
    "imprecise": "Some elements are over budget, but coarser arithmetic than the dtype's explains them.",
    "wrong": "There is an error that no rounding explains.",
    "unsupported": "The backend declined the case, or the device is missing. Nothing was checked.",
    "crashed": "The kernel raised an error, died or timed out.",
    "reference": "The true result, which convlab computes in float64 with code of its own.",
    "budget": (
        "The largest error that rounding can explain in one element. It grows with the number and "
        "the size of the element's terms, and with the coarseness of the dtype."
    ),
    "probe": (
        "A further run on small integers. A direct sum of them is exact in any order, so a missing "
        "or misplaced term cannot hide in rounding."
    ),
    "ulp": "A unit in the last place: the step from the true value to the dtype's next number.",
    "step": "The distance between two neighbouring integers of a quantized tensor.",
    "tie": (
        "A true value halfway between two integers. On it and just next to it, honest rounding "
        "schemes give different integers."
    ),
    "local error": "The relative error that a layer adds by itself, when its inputs are exact.",
    "drift": "The relative error that has built up by a layer, when the whole network is narrow.",
    "effect": "How far the network's output moves, relative to its size, if only this layer is narrow.",
    "headroom": (
        "How often a layer's largest value could be doubled before it overflows or is clamped. "
        "It is negative, and drawn red, where the value is beyond the type's range."
    ),
    "slice": (
        "One plane of a result. It is named by the indices before the last two, such as the batch "
        "element and the channel."
    ),
    "backend": "The implementation that is checked: a library, a planted fault, or your own kernel.",
    "algorithm": (
        "The library's own name for the code that it chose for this case. Padded explicitly means "
        "that convlab added the padding first, since the library cannot express it."
    ),
    "dy, dx, dw": (
        "Gradients, which training needs. From dy, that of the output, the direction backward_data "
        "gives dx, that of the input, backward_weight gives dw, that of the weight, and "
        "backward_bias gives db, that of the bias."
    ),
    "row": "One case, which is an operator with its shapes, on one backend in one dtype.",
}
