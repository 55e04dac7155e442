"""What a model's configuration says of its inputs."""

from typing import Any

_SAMPLES = 16_000


def image_shape(configuration: Any) -> list[int]:
    side = getattr(configuration, "image_size", None) or 224
    frames = [configuration.num_frames] if hasattr(configuration, "num_frames") else []
    sides = [side, side] if isinstance(side, int) else side
    return [1, *frames, getattr(configuration, "num_channels", 3), *sides]


def signal_shape(name: str, configuration: Any) -> list[int] | None:
    """A usual shape of the input with this name, if that holds an image or sound."""
    if name == "pixel_values":
        return image_shape(configuration)
    if name == "input_values":
        return [1, _SAMPLES]
    if name == "input_features" and hasattr(configuration, "num_mel_bins"):
        return [1, configuration.num_mel_bins, 2 * getattr(configuration, "max_source_positions", 1500)]
    return None


def positions_of(configuration: Any) -> int:
    """0 if it takes any number of tokens."""
    names = ("max_position_embeddings", "max_target_positions")
    return max(0, next((value for name in names if (value := getattr(configuration, name, None))), 0))
