"""Notices that a run goes on, which tells an error that it survived from one that ended it."""

from __future__ import annotations

import re
from collections import deque

from netmon.formats.failures.marks import marked_lines

# A rank may print once or twice more while another rank goes down.
_STEPS = 3
_PART_CHARS = 1 << 14
_STEP = re.compile(
    r"(?i)\b(?:step|iter|iteration)[ :=\[]{1,12}\d+|loss['\"]?[:=] ?'?[\d.]+|\b[\d.]{1,9} (?:GB|tokens)/s"
    r"|\b\d{1,12} {1,16}(?:float|half|bfloat|double|u?int)\d* {1,16}[a-z]+ "
    # This is tqdm's bar, unless it has the title of other work, such as loading a checkpoint.
    r"|(?:^|\r|(?:epoch|train\w*) ?[\d/]{0,12}:) *\d{1,3}%\|[^|]{0,200}\| *[1-9]\d*/"
)
FINISHED = ("Avg bus bandwidth", "Best combine", "after training is done", "Training completed", "'train_runtime'")
_MARKS = ("step", "Step", "iter", "Iter", "loss", "Loss", "GB/s", "tokens/s", " sum ", " none ", "%|")


class Progress:
    def __init__(self) -> None:
        self._steps = deque([(0, "")] * _STEPS, _STEPS)

    @property
    def line_number(self) -> int:
        """The run has gone on after all lines before this one. It is 0 until the run is seen to work."""
        return self._steps[0][0]

    def finish(self, line_number: int) -> None:
        self._steps.extend([(line_number, "")] * _STEPS)

    def read(self, text: str, line_number: int) -> None:
        """Reads lines that have no error among them. `line_number` is that of the first."""
        end = 0
        while end < len(text) and self.line_number < line_number:  # The first part is most often enough.
            start, end = end, text.find("\n", end + _PART_CHARS) + 1 or len(text)
            part = text[start:end]
            for at in sorted(marked_lines(part, _MARKS)):
                line = part[at : part.index("\n", at)][:1000]
                if "NCCL INFO" not in line and (step := _STEP.search(line)) and step[0] != self._steps[-1][1]:
                    self._steps.append((line_number, step[0]))
                    if self.line_number == line_number:
                        return
