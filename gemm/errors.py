"""What `gemm` raises and warns."""


class GemmError(ValueError):
    """The arguments do not describe a product that the chosen backend can compute."""


class SimulatedWarning(UserWarning):
    """There is no GPU, so a product runs in the simulator, which is right but slow."""


class TuningWarning(UserWarning):
    """Tuning left out a candidate, or a tuned choice cannot be used here."""
