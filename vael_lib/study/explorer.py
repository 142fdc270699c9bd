"""Widgets for the explorer notebook: a program editor, and a board with buttons."""

import html
from functools import partial

import ipywidgets as widgets
import torch

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits
from vael_lib.runs.run import Run
from vael_lib.runs.sheets import png
from vael_lib.tasks.task import program

PATIENCE = Limits(seconds=10)  # an endless program should not freeze the page for long
ARROWS = {"left": "←", "up": "↑", "down": "↓", "right": "→"}


class Panel(widgets.VBox):
    def __repr__(self) -> str:
        """What a static page shows in place of the widget."""
        return f"[{type(self).__name__}: run the notebook to use it]"


class Editor(Panel):
    """Edit a program, choose the evidence, and see what the model draws."""

    def __init__(self, run: Run, count: int = 16) -> None:
        self.run, self.count, self.seed = run, count, 0
        self.circuit: Circuit | None = None
        self.images = torch.empty(0)
        self.text = widgets.Textarea(program("multiplication"), rows=9, layout={"width": "600px"})
        self.evidence = widgets.Combobox(
            "product(24)", description="Evidence", continuous_update=False
        )
        self.message, self.picture = widgets.HTML(layout={"flex": "1"}), widgets.Image()
        self.picture.layout = {"max_width": "100%", "align_self": "flex-start"}
        button = widgets.Button(description="Draw", button_style="primary")
        button.on_click(self.draw)
        self.evidence.observe(self.draw, "value")
        style = widgets.HTML("<style>.vael-editor textarea { font-family: monospace }</style>")
        rows = [
            widgets.HBox([self.text, self.message]),
            widgets.HBox([self.evidence, button, style]),
        ]
        super().__init__([*rows, self.picture])
        self.add_class("vael-editor")
        self.draw()

    def draw(self, _event: object = None) -> None:
        """Draw new images. After a mistake the last ones stay, beside the message."""
        try:
            if self.circuit is None or self.circuit.source != self.text.value:
                self.circuit = Circuit.from_text(self.text.value, PATIENCE)
                self.evidence.options = self.circuit.queries
            self.images = self.run.generate(
                self.circuit, self.evidence.value, self.count, self.seed
            )
        except VaelError as error:
            self.message.value = _say(str(error), "var(--jp-error-color1, red)")
            return
        self.seed += 1
        across = max(1, 480 // self.images.shape[3])
        self.picture.value = png(self.images, across, zoom=2)
        self.message.value = _say(f"Drawn for {self.evidence.value or 'any world'}.")


class Board(Panel):
    """Move the agent with buttons. The run's own program decides where a move leads."""

    def __init__(self, run: Run) -> None:
        self.run, self.seed = run, 0
        self.rules = Circuit.from_text(run.model.spec.program)
        self.message, self.picture = widgets.HTML(), widgets.Image(width=300, height=300)
        arrows = []
        for move, arrow in ARROWS.items():
            arrows.append(widgets.Button(description=f"{arrow} {move}", layout={"width": "80px"}))
            arrows[-1].on_click(partial(self.move, move))
        fresh = widgets.Button(description="New scenery")
        fresh.on_click(self.restart)
        controls = widgets.VBox([widgets.HBox(arrows), fresh, self.message])
        super().__init__([widgets.HBox([self.picture, controls])])
        self.restart()

    def restart(self, _event: object = None) -> None:
        pair = self.run.generate(evidence="at(0, 6)", n=1, seed=self.seed)[0]
        self.start = pair.chunk(2, dim=2)[0]  # every frame takes its scenery from this one
        self.seed += 1
        self._show(6)

    def move(self, move: str, _event: object = None) -> None:
        try:
            world = self.rules.worlds(f"at(0, {self.cell}), move({move})")
        except VaelError:
            self._tell(f"no move {move} from cell {self.cell}")
        else:
            self._show(int(world.view(2, -1)[1].argmax()))

    def _show(self, cell: int) -> None:
        self.cell = cell
        self.frame = self.run.edit(self.start, f"at(1, {cell})").chunk(2, dim=2)[1]
        self.picture.value = png(self.frame[None], zoom=3)
        self._tell(f"in cell {cell}")

    def _tell(self, status: str) -> None:
        self.status, self.message.value = status, _say(status)


def _say(text: str, colour: str = "inherit") -> str:
    style = f"color: {colour}; white-space: pre-wrap; line-height: 1.4; margin: 0 1em"
    return f'<div role="status" style="{style}">{html.escape(text)}</div>'
