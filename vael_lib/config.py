"""The settings of one training run. docs/settings.md explains each of them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic import NonNegativeFloat as Weight
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Rate
from pydantic import PositiveInt as Size

from vael_lib.errors import VaelError, did_you_mean

Share = Annotated[float, Field(ge=0, lt=1)]
Layer = tuple[Size, Size, Size, Count]  # channels as a multiple of width, kernel, stride, padding
MODELS = ("vael", "vael-plus", "ccvae")


class Config(BaseModel):
    """A run's settings. The defaults are the paper's VAEL for 2digit MNIST (Appendix D.1).

    A run folder is named by the settings that differ from these defaults, so a default must
    never change, and a new setting's default must keep the old behaviour.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    task: str
    model: Literal["vael", "vael-plus", "ccvae"]
    profile: str
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    # Data
    images_per_pair: Size | None = None
    data_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0

    full_data_only: bool = False

    # Networks
    width: Size = 64
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)] = (
        (1, 4, 2, 1),
        (2, 4, 2, 1),
        (4, 4, 2, 1),
    )
    activation: Literal["relu", "selu"] = "relu"
    batch_norm: bool = False
    hidden: Count = 0
    mlp_hidden: Size = 20
    z: Size = 8
    z_sym: Size = 15
    dropout: Share = 0.5
    z_dropout: Share = 0.5
    per_slot: bool = False
    stack_slots: bool = False

    # Objective
    likelihood: Literal["laplace", "bernoulli", "gaussian"] = "laplace"
    w_rec: Weight = 0.1
    w_label: Weight = 1.0
    w_kl: Weight = 1e-5
    w_kl_z: Weight | None = None
    w_classifier: Weight = 1.0
    w_symbols: Weight = 1.0
    w_balance: Weight = 0.0
    w_focus: Weight = 0.0
    balance_steps: Size = 300
    taught_per_batch: Count = 0
    world_given_label: bool = False
    temperature: Rate = 1.0
    mc_samples: Size = 1
    swap_style: bool = False
    augment: Weight = 0.0

    # Generation
    tie_style: bool = False
    prior_components: Count = 0
    prior_spread: Weight = 1.0

    # Training
    epochs: Size = 100
    steps: Size | None = None
    batch_size: Annotated[int, Field(ge=2)] = 30
    lr: Rate = 1e-3
    schedule: Literal["constant", "one-cycle"] = "constant"
    weight_decay: Weight = 0.0
    validations: Size | None = None
    val_images: Size | None = None
    mixed_precision: bool = True
    compile: bool = False

    # Evaluation
    samples: Size = 2000
    judge_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0

    def changed(self, **changes: Any) -> "Config":
        """A validated copy with some settings replaced."""
        return parse_config(self.model_dump() | changes)


def parse_config(values: dict[str, Any]) -> Config:
    """Validate settings, and report all that is wrong with them in one message."""
    try:
        return Config(**values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                problems.append(f"Unknown setting {key!r}.{did_you_mean(key, Config.model_fields)}")
            else:
                problems.append(f"Setting {key} = {problem['input']!r}: {problem['msg']}.")
        raise VaelError("\n".join(problems)) from None
