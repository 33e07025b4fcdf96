"""Draws a VMAS world with Pillow, which needs no display."""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

_SIDE, _OVERSAMPLING = 400, 2
_MARGIN = 1.15


def visible_reach(world: Any) -> float:
    """Return the half-width of a view that holds the walls, or else the first env's entities."""
    if world.x_semidim is not None and world.y_semidim is not None:
        return _MARGIN * max(world.x_semidim, world.y_semidim)
    return _MARGIN * max(1.0, *(float(e.state.pos[0].abs().max()) for e in world.entities))


def draw_world(world: Any, reach: float) -> np.ndarray:
    """Return the first env's spheres, boxes and lines as an RGB image."""
    side = _SIDE * _OVERSAMPLING
    image = Image.new("RGB", (side, side), "white")
    pen, scale = ImageDraw.Draw(image, "RGBA"), side / 2 / reach

    def pixel(x: float, y: float) -> tuple[float, float]:
        return side / 2 + x * scale, side / 2 - y * scale

    if world.x_semidim is not None and world.y_semidim is not None:
        x, y = world.x_semidim, world.y_semidim
        pen.rectangle([pixel(-x, y), pixel(x, -y)], outline="lightgrey", width=_OVERSAMPLING)
    for entity in world.entities:
        if not entity.is_rendering[0]:
            continue
        colour = entity.color
        colour = colour[0] if getattr(colour, "ndim", 1) > 1 else colour
        fill = (*(round(255 * float(part)) for part in colour[:3]), 200)
        (x, y), shape = entity.state.pos[0].tolist(), entity.shape
        if hasattr(shape, "radius"):
            pen.ellipse(
                [
                    pixel(x - shape.radius, y + shape.radius),
                    pixel(x + shape.radius, y - shape.radius),
                ],
                fill,
            )
            continue
        angle = float(entity.state.rot[0])
        cos, sin = math.cos(angle), math.sin(angle)
        # A line's own width is in pixels.
        along, across = (
            shape.length / 2,
            shape.width / 2 / (1 if hasattr(shape, "hollow") else scale / 2),
        )
        corners = [(along, across), (along, -across), (-along, -across), (-along, across)]
        pen.polygon([pixel(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in corners], fill)
    return np.asarray(image.reduce(_OVERSAMPLING))
