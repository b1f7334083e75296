"""The ten digits as a person draws them: strokes of points in a square of side 1."""

import numpy as np


def arc(x, y, width, height, start, stop):
    """Part of an ellipse. Angles are in degrees, anticlockwise from the right."""
    angles = np.radians(np.linspace(start, stop, 16))
    return list(zip(x + width * np.cos(angles), y - height * np.sin(angles), strict=True))


DIGITS = {
    0: [arc(0.5, 0.5, 0.2, 0.35, 90, 450)],
    1: [[(0.5, 0.15), (0.5, 0.85)]],
    2: [[*arc(0.5, 0.33, 0.2, 0.18, 170, -35), (0.3, 0.85), (0.75, 0.85)]],
    3: [[*arc(0.47, 0.32, 0.2, 0.17, 150, -90), *arc(0.47, 0.67, 0.23, 0.18, 90, -150)]],
    4: [[(0.5, 0.15), (0.27, 0.6), (0.75, 0.6)], [(0.63, 0.35), (0.58, 0.85)]],
    5: [[(0.72, 0.15), (0.35, 0.15), (0.32, 0.47), *arc(0.47, 0.64, 0.22, 0.21, 120, -140)]],
    6: [[(0.58, 0.15), (0.38, 0.35), *arc(0.5, 0.67, 0.2, 0.18, 170, 530)]],
    7: [[(0.28, 0.17), (0.72, 0.17), (0.42, 0.85)]],
    8: [
        [(0.5 + 0.18 * np.sin(2 * turn), 0.5 - 0.35 * np.cos(turn)) for turn in np.linspace(0, 2 * np.pi, 32)]
    ],
    9: [[*arc(0.48, 0.33, 0.19, 0.18, 0, 360), (0.67, 0.62), (0.58, 0.8), (0.38, 0.85)]],
}


def draw(page, strokes, size=1.0, left=0.0, top=0.0):
    """On the console's pad, at a share of its `size`."""
    page.locator("#pad").scroll_into_view_if_needed()
    box = page.locator("#pad").bounding_box()
    for stroke in strokes:
        points = (np.array(stroke) * size + [left, top]) * box["width"] + [box["x"], box["y"]]
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point)
        page.mouse.up()
