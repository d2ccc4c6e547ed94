"""Lists the kinds of finding of `explain`. Each value is templates for a claim and its evidence."""

from enum import Enum

_OFF = "{off:,} of {total:element} {off:are} outside the budget"
_ROWS = "that is true of the sweep's rows ({failing:,} failing, {passing:,} passing)"
_ON_ZEROS = "with x all zero, {element:comparison}"
_TAKES_IN = "in the example, {result} takes in {source}"
_PICKED = "in the example, output{at:index} is x{source:index}"


class Where(Enum):
    SINGLE_ELEMENT = ("In a single element", "in the example, it is {tensor}{at:index}")
    WITHOUT_TERMS = (
        "Only where the true terms add up to nothing, as on padding, between strides or on zeros",
        _OFF,
    )
    REGION = ("Only {regions:regions}", _OFF + ", all among the {inside:,} there")
    LARGE_VALUES = ("Only where the true value is at least {limit:.3g} in size", _OFF)
    SMALL_VALUES = ("Only where the true value is at most {limit:.3g} in size", _OFF)
    CLAMPED = ("Only where the true value lies outside the output's range", _OFF)
    ON_TIES = ("Only next to ties, where rounding schemes differ", _OFF)
    EVERYWHERE = ("Everywhere", _OFF)
    MOST = ("In most of the result", _OFF)
    MOST_NONZERO = ("In most elements whose true value is not zero", _OFF)


class When(Enum):
    ALWAYS = ("It fails on every row", "all {failing:,} of them")
    EXACTLY = (
        "On the shapes tried, it fails exactly when {rule}",
        _ROWS + "{further:further}{gaps:gaps}",
    )
    ONLY = (
        "On the shapes tried, it fails only when {rule}",
        "that is so in every failing row, and also in {exceptions:shape} that passed{gaps:gaps}",
    )
    IN_THIS_SWEEP = (
        "In this sweep it fails exactly when {rule}",
        _ROWS + ", but not of all shapes near them",
    )


class Cause(Enum):
    MISTAKE = ("{mistake}", "that gives all {total:element} of its result")
    MISTAKE_IN_PART = (
        "Where it fails, {mistake:lower}",
        "that gives {given:,} of the {off:,} elements that are wrong",
    )
    OTHER_OUTPUTS = (
        "Where it fails, it gives the values of other elements of the result",
        "in the example, {tensor}{at:index} holds what {tensor}{source:index} should",
    )
    CHANNEL_ORDER = (
        "It computes every channel rightly, and stores them in another order",
        "in the example they come as {order}",
    )
    WRONG_BIAS = (
        "It indexes the bias wrongly",
        "in the example, output{at:index} gets bias[{used}], not bias[{at[1]}]",
    )
    BIAS_TIMES = ("It adds the bias {times:.3g} times", _ON_ZEROS)
    BIAS_REPEATED = (
        "It adds the bias several times, more often to some outputs than to others",
        _ON_ZEROS,
    )
    PADDING_VALUE = ("It pads with {value:.3g}, not with 0", _ON_ZEROS)
    MAXIMUM_STARTS_FROM = (
        "Its maximum starts from {value:.4g}, not from -inf",
        "every output is that number, both when x is zero and when it is negative",
    )
    ADDS_SOMETHING = (
        "It adds something that does not come from {operand}",
        "with {operand} all zero, {element:comparison}",
    )
    OTHER_FUNCTION = (
        "Its activation is not {activation} for sums from {low:.3g} to {high:.3g}",
        "the error follows the sum alone, and a sum of {sum:.4g} gives {element:comparison}",
    )
    OVERWRITES = (
        "Of several {parts} only the {which} counts, as if it stores where it should add",
        "that gives every term that it keeps",
    )
    NEVER_READS = (
        "In the example, it never reads {places} of {operand}",
        "all its other terms are right",
    )
    READS_ELSEWHERE = ("It reads {place}", _TAKES_IN + ", which is none of its terms")
    GRADIENT_NOT_STOPPED = (
        "It lets the gradient pass where the activation should stop it",
        _TAKES_IN,
    )
    GRADIENT_MISROUTED = (
        "It sends the gradient to an element that is not the maximum of its window",
        _TAKES_IN,
    )
    LEAVES_OUT = ("It leaves out terms", "in the example, {result} lacks {sources:terms}")
    WRONG_DIVISOR = (
        "It uses the wrong divisor",
        "in the example, it divides {source} in {result} by {got:.4g}, not by {want:.4g}",
    )
    WRONG_INDEX = (
        "It indexes {operand} wrongly",
        "in the example, it multiplies {source} in {result} by {used}, not by {expected}",
    )
    WRONG_FACTOR = (
        "It gives terms the wrong factor",
        "in the example, the factor of {source} in {result} is {got:.4g}, not {want:.4g}",
    )
    COUNTED_AGAIN = (
        "It counts some terms more than once",
        "in the example, {result} has the term of {source} {times} times",
    )
    MAXIMUM_ELSEWHERE = ("It gives elements from {place}", _PICKED + ", and its window is {window}")
    MAXIMUM_SKIPS = (
        "Where it fails, it passes over {taps}",
        _PICKED + ", and a larger one lies in its window",
    )
    MAXIMUM_NOT_LARGEST = ("It picks an element of the window that is not the largest", _PICKED)
    INDICES_COUNTED = (
        "Its values are right, but its indices {way}",
        "that gives {matching:,} of its {total:,} indices",
    )
    INDICES_WRONG = ("Its values are right, but its indices are not", "{off:,} point at no maximum")
