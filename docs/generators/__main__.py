"""Write the generated parts of the manual: those named as arguments, or all."""

import sys

from docs.generators import api, chart, pictures

PARTS = {"api": api, "chart": chart, "pictures": pictures}

for name in sys.argv[1:] or PARTS:
    if name not in PARTS:
        sys.exit(f"The parts are {', '.join(PARTS)}; there is no {name!r}.")
    PARTS[name].write()
