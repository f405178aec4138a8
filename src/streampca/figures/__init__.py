"""The figures, and the page and the sheet that hold them. Nothing here uses pyplot."""

from streampca.errors import require

require("matplotlib", "plot")
