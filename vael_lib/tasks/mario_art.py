"""The Mario task's pixel art: a horned berry who crosses a garden in search of treasure.

A frame is 5x5 tiles of 20 pixels, a border around a 3x3 board. Pictures are written as text, a
letter of PALETTE for each pixel and a dot for none. Trained models depend on every pixel here.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

TILE = 20
TARGET_CELL = 2  # top right

PALETTE = {
    "k": (24, 20, 37),  # ink
    "w": (250, 248, 240),  # white
    "r": (232, 40, 72),  # red
    "p": (255, 160, 180),  # pink
    "o": (244, 140, 40),  # orange
    "y": (255, 220, 70),  # yellow
    "l": (150, 210, 90),  # lime
    "g": (72, 160, 72),  # green
    "f": (30, 96, 62),  # forest
    "c": (150, 226, 240),  # cyan
    "b": (56, 136, 220),  # blue
    "n": (36, 60, 130),  # navy
    "v": (140, 88, 196),  # violet
    "s": (236, 208, 150),  # sand
    "t": (198, 146, 88),  # tan
    "u": (146, 88, 52),  # umber
    "d": (86, 52, 40),  # dark brown
    "a": (190, 196, 208),  # ash
    "e": (128, 136, 156),  # grey
    "h": (72, 78, 102),  # slate
}

AGENT = """
    .ky....yk.
    .kykkkkyk.
    .krrrrrrk.
    krwwrrwwrk
    krwkrrwkrk
    kprrrrrrpk
    krrrkkrrrk
    krrrrrrrrk
    .krrrrrrk.
    .yykkkkyy.
"""

# Floors and borders are 10x10, and are enlarged twice to fill a tile.
FLOOR_ART = {
    "chessboard": "kkkkkwwwww " * 5 + "wwwwwkkkkk " * 5,
    "fine chessboard": "nsnsnsnsns snsnsnsnsn " * 5,
    "meadow": """
        gggggggggg gwggggglgl wywggggglg gwgggggggg gfgggfgggg
        gggggggggg gggggggygg lglgggggfg glggfggggg gggggggggg""",
    "pond": """
        bbbbbbbbbb bccbbbbbbb cbbcbbbnnb bbbbbbbbbb bbbbbbbbbb
        bbbbbbwcbb bbnnbcbbcb bbbbbbbbbb bbbbbbbbbb nbbbcbbbbn""",
    "parquet": """
        tttttutdut uuuuuutdut dddddutdut tttttutdut uuuuuutdut
        utdutttttt utdutuuuuu utdutddddd utdutttttt utdutuuuuu""",
    "cobbles": """
        haaahhaaeh aaeeehaeeh aeeeeheeeh heeehhhhhh hhhhhaaahh
        aahhaaeeeh eeehaeeeeh eeehheeehh eehghhhhha hhhhhghhhh""",
    "dunes": """
        ssssssssss sttsssssws tsstssssss ssssttsstt ssssssttss
        sswsssssss ssssssusss sttsssssss tsstssssst ssssttttts""",
    "carpet": """
        yvvvnnvvvy vvvnccnvvv vvncvvcnvv vncvvvvcnv ncvvyyvvcn
        ncvvyyvvcn vncvvvvcnv vvncvvcnvv vvvnccnvvv yvvvnnvvvy""",
}

BORDER_ART = {
    "bricks": """
        oooosoooos uuuusuuuus uuuusuuuus uuudsuuuds ssssssssss
        oosoooosoo uusuuuusuu uusuuuusuu udsuuudsuu ssssssssss""",
    "pines": """
        llllfgllll lllffgglll lllfffglll llffffggll lllfffglll
        llffffggll lffffffggl ffffffffgg llllddllll lllgddglll""",
    "castle": """
        aaaaaaaaah aeeeeeeeeh aeeekkeeeh aeekyykeeh aeekyykeeh
        aeekookeeh aeekkkkeeh aeeeeeeeeh aeeeeeeeeh hhhhhhhhhh""",
    "crates": """
        dddddddddd dssttttssd dsttuuttsd dtuttttutd dtuuttuutd
        dtuuttuutd dtuttttutd dsttuuttsd dssttttssd dddddddddd""",
    "ice": """
        wwwwwwwwwb wccccccccb wccwcccccb wcwccccccb wccccccccb
        wccccccwcb wcccccwccb wccccwcccb wccccccccb bbbbbbbbbb""",
    "night": """
        nnnnnnnnnn nnyynnnnwn nyynnnnnnn nyynnnnnnn nyyynynnnn
        nnyyynnnnn nnnnnnncnn nnnnnncwcn nwnnnnncnn nnnnnnnnnn""",
    "roses": """
        ffgfffffgf fpppffgfff pprppfffff prrrpffgff fpppffffff
        ffgfffpppf fggffpprpp fffffprrrp gfffffpppf ffgffffgff""",
}

TARGET_ART = {
    "key": """
        ..kkkkkk.... .kyyyyyyk... .kywkkyyk... .kyykkyok... .kyyyyyok... ..kkyokk....
        ...kyok..... ...kyokkkk.. ...kyyyyyk.. ...kyokkk... ...kyyyyyk.. ...kkkkkkk..""",
    "gem": """
        ............ ..kkkkkkkk.. .kwwccccbbk. kwwcwccbcbbk kccccccbbbbk kbbwwwwccnnk
        .kbcwwccbnk. ..kbcwcbnk.. ...kbccnk... ....kbnk.... .....kk..... ............""",
    "pear": """
        .....kdkkk.. .....kdgggk. ....klkkkk.. ...klllk.... ...kwlllk... ..klwlllk...
        .klllllllk.. klwllllllgk. klwllllllgk. kllllllllgk. .kllllgggk.. ..kkkkkkk...""",
    "potion": """
        ...kkkkkk... ...kttttk... ...kkuukk... ....kwck.... ...kwccck... ..kwccccck..
        .kwvvvvvvvk. kwvvvpvvvvvk kwvvvvvvpvvk kvvvpvvvvvnk .kvvvvvvnnk. ..kkkkkkkk..""",
    "chest": """
        ............ ..kkkkkkkk.. .kyooooooyk. koyooooooyok kuyuuuuuuyuk kkkkkwwkkkkk
        koyooykooyok koyooyyooyok koyooooooyok kuyuuuuuuyuk kkkkkkkkkkkk ............""",
}

FLOORS = tuple(FLOOR_ART)
BORDERS = tuple(BORDER_ART)
TARGETS = tuple(TARGET_ART)


def draw_frames() -> Tensor:
    """Every frame, as uint8 [scenery, cell, 3, 100, 100].

    Scenery is numbered `floor * 35 + border * 5 + target`, and the agent's cell from 0 to 8, row
    by row from the top left.
    """
    shape = (len(FLOORS), len(BORDERS), len(TARGETS), 9, 3, 5 * TILE, 5 * TILE)
    frames = np.empty(shape, dtype=np.uint8)
    for border, art in enumerate(BORDER_ART.values()):
        frames[:, border] = _texture(art, tiles=5)
    for floor, art in enumerate(FLOOR_ART.values()):
        frames[floor, ..., TILE:-TILE, TILE:-TILE] = _texture(art, tiles=3)
    for target, art in enumerate(TARGET_ART.values()):
        _stamp(frames[:, :, target], art, TARGET_CELL)
    for cell in range(9):
        _stamp(frames[:, :, :, cell], AGENT, cell)
    return torch.from_numpy(frames).flatten(0, 2)


def _pixels(art: str) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """A picture's colours [3, H, W], and where it is opaque [H, W]."""
    rows = art.split()
    colours = [[PALETTE[letter.replace(".", "k")] for letter in row] for row in rows]
    opaque = [[letter != "." for letter in row] for row in rows]
    return np.array(colours, dtype=np.uint8).transpose(2, 0, 1), np.array(opaque)


def _texture(art: str, tiles: int) -> NDArray[np.uint8]:
    colours, _ = _pixels(art)
    return np.tile(colours.repeat(2, axis=1).repeat(2, axis=2), (1, tiles, tiles))


def _stamp(frames: NDArray[np.uint8], art: str, cell: int) -> None:
    """Draw a sprite in the middle of one cell of all `frames` [..., 3, 100, 100]."""
    colours, opaque = _pixels(art)
    size = len(opaque)
    top, left = (TILE * (1 + place) + (TILE - size) // 2 for place in divmod(cell, 3))
    np.copyto(frames[..., top : top + size, left : left + size], colours, where=opaque)
