"""The worst change to a photo's pixels that a search can find."""

from fvlc_core.stability.attacks import attack_pixels
from fvlc_core.stability.kinds import Kind

KINDS = {
    "attack": Kind(
        "Attack on pixels (PGD)",
        lambda s: 4 * s / 255,
        "ten steps toward the worst change of up to {:.2%} in each pixel",
        attack=attack_pixels,
        note="Each variant is attacked on its own, through every view. None is fitted against "
        "this.",
    )
}
