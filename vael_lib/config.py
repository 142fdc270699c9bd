"""The settings of one training run. docs/settings.md explains each of them."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Rate
from pydantic import PositiveInt as Size

from vael_lib.errors import VaelError, did_you_mean

Share = Annotated[float, Field(ge=0, lt=1)]
Layer = tuple[Size, Size, Size, Count]  # channels as a multiple of width, kernel, stride, padding
Units = Annotated[int, Field(gt=0, le=16_384)]
Value = bool | int | float | str | None
AFTER_TRAINING = {"tie_style", "prior_spread", "read_back", "samples", "boards", "judge_fraction"}


class Config(BaseModel):
    """A run's settings. The defaults are the paper's VAEL for 2digit MNIST (Appendix D.1).

    A run folder is named by the settings that differ from these defaults, so a default must
    never change, and a new setting's default must keep the old behaviour.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    task: str
    model: str
    profile: str
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    # A user's own model: a checksum of its code, and the settings that it adds
    own_model: str | None = None
    own_settings: tuple[tuple[str, Value], ...] = ()

    # Data
    images_per_pair: Size | None = None
    data_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    full_data_only: bool = False
    program: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    skip_bad_rows: bool = False

    # Networks
    width: Size = 64
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)] = (
        (1, 4, 2, 1),
        (2, 4, 2, 1),
        (4, 4, 2, 1),
    )
    activation: Literal["relu", "selu"] = "relu"
    batch_norm: bool = False
    hidden: Units | Literal[0] = 0
    mlp_hidden: Units = 20
    z: Units = 8
    z_sym: Units = 15
    dropout: Share = 0.5
    z_dropout: Share = 0.5
    per_slot: bool = False
    stack_slots: bool = False
    own_networks: tuple[Literal["encoder", "decoder"], ...] = ()
    encoder: Annotated[str, Field(pattern=r"^timm:.+")] | None = None
    encoder_size: Annotated[int, Field(ge=8, le=1024)] | None = None

    # Objective
    likelihood: Literal["laplace", "bernoulli", "gaussian"] = "laplace"
    w_rec: Weight = 0.1
    w_label: Weight = 1.0
    w_kl: Weight = 1e-5
    w_kl_z: Weight | None = None
    w_classifier: Weight = 1.0
    w_symbols: Weight = 1.0
    taught_per_batch: Count = 0
    label_noise: Share = 0.0
    world_given_label: bool = False
    temperature: Rate = 1.0
    mc_samples: Annotated[int, Field(gt=0, le=1000)] = 1

    # Our aids to training
    pixel_bias: Annotated[float, Field(ge=-10, le=10)] = 0.0
    world_first: Annotated[float, Field(ge=0, le=0.8)] = 0.0
    world_first_within: Size | None = None
    swap_style: bool = False
    augment: Weight = 0.0
    augment_share: Annotated[float, Field(ge=0, le=1)] = 1.0
    w_balance: Weight = 0.0
    balance_steps: Size = 300
    w_focus: Weight = 0.0
    w_features: Weight = 0.0
    w_colour: Weight = 0.0
    w_recombine: Weight = 0.0

    # Generation
    tie_style: bool = False
    prior_components: Annotated[int, Field(ge=0, le=16_384)] = 0
    prior_per_class: bool = False
    prior_spread: Weight = 1.0
    read_back: Share = 0.0

    # Training
    epochs: Size = 100
    steps: Size | None = None
    steps_between: tuple[Size, Size] | None = None
    batch_size: Size = 30
    lr: Rate = 1e-3
    encoder_lr: Rate | None = None
    freeze_encoder: bool = False
    optimiser: Literal["adam", "muon"] = "adam"
    schedule: Literal["constant", "one-cycle"] = "constant"
    weight_decay: Weight = 0.0
    validations: Size | None = None
    val_images: Size | None = None
    mixed_precision: bool = True
    cpu_bfloat16: bool = False
    compile: bool = False

    # Evaluation
    samples: Size = 2000
    boards: Count = 0
    judge_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0

    @field_validator("*", mode="before")
    @classmethod
    def _a_flag_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("it takes neither true nor false")
        return value

    if not TYPE_CHECKING:  # which would then accept any name

        def __getattr__(self, name: str) -> Any:
            own = dict(self.__dict__.get("own_settings", ()))
            return own[name] if name in own else super().__getattr__(name)

    def changed(self, **changes: Any) -> "Config":
        """A validated copy with some settings replaced."""
        own = dict(self.own_settings)
        for key in own.keys() & changes.keys():
            own[key] = _like(key, changes.pop(key), own[key])
        return parse_config(self.model_dump() | {"own_settings": list(own.items())} | changes)

    def extended(self, settings: dict[str, Any]) -> "Config":
        """As `changed`, where a name that the kit lacks becomes a setting of the model's own."""
        own = {key: value for key, value in settings.items() if key not in Config.model_fields}
        known = {key: value for key, value in settings.items() if key not in own}
        return self.changed(**known, own_settings=sorted(own.items()))


def _like(key: str, value: Any, default: Value) -> Value:
    """A value for one of a model's own settings, which must be of its default's kind."""
    if isinstance(default, float) and type(value) is int:
        return float(value)
    numbers = {type(value), type(default)} == {int, float}
    if default is None or value is None or numbers or type(value) is type(default):
        return value
    raise VaelError(f"Setting {key} = {value!r}: it takes a value like {default!r}.")


def parse_config(values: dict[str, Any]) -> Config:
    """Validate settings, and report all that is wrong with them in one message."""
    try:
        return Config(**values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                known = [*Config.model_fields, *dict(values.get("own_settings", ()))]
                problems.append(f"Unknown setting {key!r}.{did_you_mean(key, known)}")
            else:
                problems.append(f"Setting {key} = {problem['input']!r}: {problem['msg']}.")
        raise VaelError("\n".join(problems)) from None


_NEEDS = {
    "swap_style": "per_slot",
    "tie_style": "per_slot",
    "read_back": "per_slot",
    "augment_share": "augment",
    "world_first_within": "world_first",
    "encoder_size": "encoder",
    "prior_per_class": "prior_components",
    "prior_spread": "prior_components",
}


def unused_settings(config: Config, foreign: Collection[str] = ()) -> list[str]:
    """A sentence for each changed setting that has no effect. The model ignores the `foreign`."""
    sentences = []
    for key in config.model_dump(exclude_defaults=True):
        if key in foreign:
            sentences.append(f"{key} does not apply to {config.model}.")
        elif key in _NEEDS and not getattr(config, _NEEDS[key]):
            sentences.append(f"{key} does not apply without {_NEEDS[key]}.")
    return sentences
