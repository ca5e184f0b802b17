"""The README.md of a model folder, which the Hub shows as the model's page."""

import json

import jax
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.formats.model_folder import Origin
from vocoder_tpu.models.base import MODELS, VocoderModel
from vocoder_tpu.storage.files import write_whole

CARD_FILE = "README.md"
MARK = "<!-- vocoder-tpu writes this file again while it has this line. -->"
CARD = """\
---
library_name: vocoder-tpu
tags: [audio, vocoder, {kind}]
---
{mark}

# A {kind} vocoder at {spec.sample_rate:,} Hz

It has {size:,} parameters, and turns each frame of a mel into {spec.hop_length} samples. The mel is
{spec}. `vocoder.json` has the whole definition.

```python
import vocoder_tpu

vocoder = vocoder_tpu.load("hf://ORG/NAME")  # Or this folder's path.
audio = vocoder(vocoder.mel(recording, sample_rate))
```

Made from:

    {origin}
"""


def write_model_card(
    folder: epath.Path, model: VocoderModel, params: Params, origin: Origin
) -> None:
    """Unless the user has a card of their own there."""
    file = folder / CARD_FILE
    if file.exists() and MARK.encode() not in file.read_bytes():
        return
    card = CARD.format(
        mark=MARK,
        kind=MODELS.name_of(type(model)),
        spec=model.mel_spec,
        size=sum(leaf.size for leaf in jax.tree.leaves(params)),
        origin=json.dumps(origin),  # One indented line, so a name stays text.
    )
    write_whole(file, card.encode())
