"""The figures of `streampca.plot` and `streampca.report`. Nothing here uses pyplot.

`fields` reads components or scores and reduces them to what a picture can show. `charts` and `images` draw them on
matplotlib axes, in the common `style`, and `panels` chooses the drawing for each figure. `contents` gathers a report's
panels and text, with `paths` shortened, and `layout` writes those as a page or a sheet.
"""

from streampca.errors import require

require("matplotlib", "plot")
