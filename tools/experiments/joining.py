"""Scores one set of tile detections twice: merged by NMS alone, and with cut objects joined.

python -m tools.experiments.joining TILE_DETECTIONS LABELS [--tile-size PX]
"""

import argparse
from dataclasses import replace
from pathlib import Path

from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.scoring import score
from gmiou_mmrotate.dota.tiles import Window, parse_tile_name, tile_name
from gmiou_mmrotate.tables import table_lines


def _with_size(name: str, size: int | None) -> str:
    tile = parse_tile_name(name)
    if tile.size or tile.scene == name:
        return name
    if not size or tile.scale != 1:
        raise SystemExit(f"{name} gives no size: pass --tile-size, for tiles at a scale of 1")
    return tile_name(tile.scene, Window(tile.x, tile.y, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("detections", type=Path, help="folder of Task1_<class>.txt, on tiles")
    parser.add_argument("labels", type=Path, help="folder of the scenes' labels")
    parser.add_argument("--tile-size", type=int, help="for DOTA_devkit's names, which lack it")
    args = parser.parse_args()
    tiles, labels = read_detections(args.detections), read_label_folder(args.labels)
    tiles = replace(tiles, images=[_with_size(name, args.tile_size) for name in tiles.images])

    results = [score(tiles, labels, plain_nms=plain).to_json() for plain in (True, False)]
    lines = {name: [r["per_class"][name] for r in results] for name in results[0]["per_class"]}
    rows = [["class", "AP50, NMS", "AP50, joined", "AP50:95, NMS", "AP50:95, joined"]]
    for name, both in [*lines.items(), ("mean", results)]:
        if both[0]["AP50"] is not None:
            rows.append([name, *(f"{100 * r[k]:.2f}" for k in ("AP50", "AP50:95") for r in both)])
    print("\n".join(table_lines(rows)))


if __name__ == "__main__":
    main()
