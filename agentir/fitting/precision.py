"""Whether a fit, and the retriever that it makes, encode requests in int8."""

from agentir.encoders.pretrained import PretrainedEncoder
from agentir.fitting.cross_validation import CrossValidation


def choose_precision(cv: CrossValidation) -> CrossValidation:
    """Give `cv` with requests in int8, if that is free. Bare queries are the test, since rounding moves them most."""
    encoder = cv.encoder
    if not (isinstance(encoder, PretrainedEncoder) and encoder.can_use_int8 and cv.can_show_no_loss):
        return cv
    if (encoder.settings.request_precision, encoder.request_precision) != ("auto", "fp32"):
        return cv
    exact = cv.validation.of(cv.dense("query"))
    rounded = cv.with_encoder(encoder.in_precision("int8"))
    recalls = {"int8": cv.validation.of(rounded.dense("query")), "fp32": exact}
    return rounded if cv.first_if_free("request_precision", recalls) == "int8" else cv
