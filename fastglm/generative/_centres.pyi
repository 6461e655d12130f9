from fastglm.core.types import Floats

class Centres:
    def __init__(
        self, centres: Floats, previous: Floats | None, n_entries: float | None
    ) -> None: ...
