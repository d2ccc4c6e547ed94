"""Lists the kinds of finding that a verdict rests on. Each value is a sentence template."""

from enum import Enum

_FEWER_BITS = "It keeps fewer bits than {promise} promises: "
_AS_LARGE_AS = _FEWER_BITS + "its errors are as large as those of a kernel "
_BY_SIZE = "The error depends on the size of the values"


class BrokenRule(Enum):
    """A kernel broke a rule of the interface. The finding names the cause, and the row is `wrong`."""

    NOT_A_TENSOR = "The kernel returned {type}, not a tensor."
    NOT_DENSE = "The kernel returned a {form} tensor, not a dense one that holds its values."
    WRONG_SHAPE = "The result has another shape: {tensor} is {got}, expected {want}."
    WRONG_DTYPE = "The result has another dtype: {tensor} is {got}, expected {want}."
    MISSING_INDICES = "The indices are missing. Return (values, indices)."
    UNEXPECTED_INDICES = "The kernel returned a pair, but this case has no indices."
    MODIFIED_INPUT = "The kernel modified its input {tensor}."
    WROTE_OUTSIDE_INPUT = "The kernel wrote outside its input {tensor}."
    WROTE_BEFORE_OUT = "The kernel wrote {count:element} before the start of {tensor}."
    WROTE_PAST_OUT = "The kernel wrote {count:element} past the end of {tensor}."
    TOUCHED_PAST_END = (
        "The kernel reads or writes past the end of {tensor}: "
        "at offset {element}, where {tensor} has {count:element}."
    )
    TOUCHED_BEFORE_START = (
        "The kernel reads or writes before the start of {tensor}, at offset {element}."
    )
    LEFT_UNWRITTEN = (
        "The kernel left {count:element} of out unwritten, or added to what was there. "
        "The first is out{at:index}."
    )
    WROTE_IN_GAPS = "The kernel wrote {count:element} between the rows of {tensor}."
    IGNORES_STRIDES = (
        "The kernel ignores the strides of {tensors:names}: it is right when its tensors are dense."
    )
    NEEDS_ALIGNMENT = (
        "The kernel depends on the alignment of {tensors:names}: "
        "it is right when its tensors are aligned."
    )
    READS_OUTSIDE = (
        "The kernel reads outside its inputs: its result depends on the memory around them."
    )
    NOT_REPEATABLE = "The result changes from run to run by more than rounding."
    USES_EARLIER_CALL = "The kernel uses the {tensors:names} of an earlier call."
    TIES_NOT_SHARED = "The gradients of tied maxima do not add up to the gradient of their window."


class Fault(Enum):
    """The result is one that no rounding gives, so the row is `wrong`."""

    STRAY_NAN = "The result has a stray NaN or infinity in {count:element}."
    LOST_NAN = "A NaN or an infinity is lost: the result is finite where it should not be."
    NAN_SPOILS_OTHERS = (
        "A NaN or an infinity in the input changes finite results outside its windows."
    )
    WRONG_INDEX = "An index is wrong: indices{at:index} = {index} is not a maximum of its window."
    NOT_THE_MAXIMUM = "The result is not the maximum of its window."
    OUTSIDE_ACTIVATION = "The result holds {value:.6g}, which {activation} cannot give."
    WRONG_ON_ZEROS = "The result is wrong{even} when {tensor} is all zero."
    NO_BIAS_ON_ZEROS = "The bias is missing: when {tensor} is all zero, so is the result."
    MISSING_TERM = "A {term} is missing."
    EXTRA_TERM = "A {term} appears where it does not belong."
    WRONG_TERM = "A single {term} comes out wrong."
    WRONG_TERM_OR_BIAS = "A single {term} plus a {addend} comes out wrong."
    DEPENDS_ON_SIGN = "A single {term} is right or wrong depending on its sign."
    WRONG_ON_INTEGERS = "The result is wrong on small integers, which leave no room for rounding."
    WRONG_ON_LARGE_VALUES = _BY_SIZE + ", and is worst on large ones."
    WRONG_ON_SMALL_VALUES = _BY_SIZE + ", and is worst on small ones."
    WRONG_ON_OTHER_SIZES = _BY_SIZE + "."
    WRONG_ON_SOME_VALUES = (
        "The error depends on the values, and is far larger on some inputs than on others."
    )
    ZERO = "The result is zero{channel:channel}."
    SCALED = "The result is about {scale:factor} times the true one{channel:channel}."
    SHIFTED = "The result is about the true one {offset:added}{channel:channel}."
    SCALED_AND_SHIFTED = (
        "The result is about {scale:factor} times the true one, {offset:added}{channel:channel}."
    )
    MISSING_BIAS = "The bias is missing{channel:channel}."
    MISSING_SCALE = "The channel scale is ignored."
    MISSING_RESIDUAL = "The residual is ignored."
    OTHER_GELU = "It computes the other GELU: {got}, where the case has {want}."
    OTHER_SLOPE = "Its leaky_relu has a slope of {got:g}, not {want:g}."
    DOUBLED_BIAS = "The bias is added twice."
    NEIGHBOURS_BIAS = "Each channel gets the bias of its neighbour."
    UNASKED_RELU = "Negative results are set to 0, as by a ReLU that the case does not have."
    ABSOLUTE_VALUE = "The result is the absolute value of the true one."
    MISSING_PART = "The products of {tensor}[{part}] are missing."
    MISCOUNTED_PART = "The products of {tensor}[{part}] count about {times:.2g} times, not once."
    SYSTEMATIC_ERROR = (
        "The error is not rounding: it stays when the inputs change by a few percent, "
        "while rounding errors would change."
    )
    ISOLATED_ERRORS = "Some errors are far larger than the rest, which rounding does not explain."
    TOO_LARGE_FOR_ROUNDING = "The errors are larger than rounding in any common format."
    STALLED_SUM = (
        "The answer is lost when all terms have the same sign, as when a running sum stalls."
    )
    LOST_ON_ONE_SIGN = "The answer is lost when all terms have the same sign."
    ANSWER_LOST = "The errors are so large that the answer is lost."
    WRONG_SUMS = "The integer sums, which leave no room for rounding, are off by up to {most:,}."
    WRONG_STEPS = "The result is off by up to {most:,} steps, which no rounding explains."
    ONE_STEP_OFF = (
        "The result is one step off, at outputs that no honest scheme would round that way."
    )
    OTHER_SCHEME = "It does not round as {want} does: next to ties it follows {got}."


class Imprecision(Enum):
    """Coarser arithmetic explains the errors, so the row is `imprecise`."""

    NARROW_INPUTS = (
        _FEWER_BITS + "it behaves like {format}, with {tensors:names} {rounding} to {bits} bits."
    )
    NARROW_RESULT = _FEWER_BITS + "its result is {rounding} to {format} on the way."
    NARROW_INPUTS_AND_RESULT = (
        _FEWER_BITS
        + "it computes in {format}, with {tensors:names} {rounding} to it, and the result too."
    )
    TRUNCATED_RESULT = "It truncates its result to {dtype}, where it should round."
    NARROW_DIVISOR = "It multiplies by 1/{divisor} {rounding} to {format}, where it should divide."
    NARROW_SUM = _AS_LARGE_AS + "that sums in {format}."
    NARROW_STEPS = _AS_LARGE_AS + "that rounds intermediate values to {format}."
    NARROW_ACTIVATION = _AS_LARGE_AS + "that evaluates its activation in {format}."
    NARROW_SUM_OR_STEPS = (
        _AS_LARGE_AS + "that sums in {format}, or that rounds intermediate values to {dtype}."
    )
    AMPLIFIED_ROUNDING = (
        _FEWER_BITS + "its errors are like rounding in {format} "
        "that a transform, split factors or a long running sum has amplified."
    )
    NARROW_RANGE = "An intermediate value overflows float16, although the result would fit."
    SPREADS_NAN = (
        "It spreads NaN or infinity to {count:element} outside their windows, "
        "as a transform does over its tile."
    )


class Remark(Enum):
    """Something that a reader should know, whatever the verdict."""

    OVERFLOW = (
        "Finite inputs overflowed to infinity in {count:element}, "
        "where the true value is beyond the range of {dtype}."
    )
    SINGLE_RESULT = (
        "This is judged on one result: with your own tensors, no further inputs are tried."
    )
    AXES_REORDERED = (
        "An index here lists its axes as torch does, such as (batch, channel, row, column)."
    )
    DECLINED_INPUTS = (
        "The kernel declined some further inputs, so it is not checked on them: {reason}"
    )
    NO_QUANTIZATION = "No quant was given, so every scale is taken as 1 and every zero point as 0."
    MISSING_RESULTS = "Some checks could not be made: there is no out.npy in {folders:names}."


class Failure(Enum):
    """The kernel gave no result, so the row is `crashed`."""

    CRASHED = "{error}"
