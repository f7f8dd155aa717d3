"""Reading an image and bringing it to the network's input size."""

from typing import Any

from mmcv.transforms import BaseTransform

from gmiou_mmrotate.dota.framing import fit_square, rescale
from gmiou_mmrotate.dota.images.regions import read_item


class LoadScene(BaseTransform):
    """Reads an image and fits it, with any boxes already loaded, into a `size` px square.

    It needs `img_path`. The dataset may add `bands`, and `side`: how many of the image's pixels
    are scaled to `size`, where that is not its long side. For a tile of a large image it adds
    `scene_path` and the `region` to read. With `square=False`, a smaller image is not padded.
    """

    def __init__(self, size: int, square: bool = True) -> None:
        self.size, self.square = size, square

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_item(results)
        side = results.get("side") or max(image.shape[:2])
        scale = self.size / side
        fitted = fit_square(image, self.size, side)[0] if self.square else rescale(image, scale)
        results.update(
            img=fitted,
            ori_shape=image.shape[:2],
            img_shape=fitted.shape[:2],
            scale_factor=(scale, scale),
        )
        # mmdet 3.0's PackDetInputs insists on these, even in a pipeline that flips nothing.
        results.setdefault("flip", False)
        results.setdefault("flip_direction", None)
        if "gt_bboxes" in results:
            results["gt_bboxes"].rescale_((scale, scale))
        return results

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size})"
