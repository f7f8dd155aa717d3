from types import SimpleNamespace

import torch
from mmdet.structures import DetDataSample

from gmiou_mmrotate import TTAHook
from gmiou_mmrotate.functional.boxes import corners
from tests.stored import CLASSES, bounds_of, find_white_rectangles, with_rectangles


class Finder:
    shapes = frozenset()

    def test_step(self, batch):
        self.shapes |= {tuple(image.shape[1:]) for image in batch["inputs"]}
        return find_white_rectangles(self, batch)


def test_an_oblong_image_that_was_scaled_unevenly():
    dataset = SimpleNamespace(metainfo=dict(classes=CLASSES))
    runner = SimpleNamespace(model=Finder(), test_dataloader=SimpleNamespace(dataset=dataset))
    image = torch.from_numpy(with_rectangles(90, 50, [(10, 20, 60, 30)])).permute(2, 0, 1)
    sample = DetDataSample(metainfo=dict(scale_factor=(2, 2.5)))
    TTAHook().before_test(runner)
    (result,) = runner.model.test_step(dict(inputs=[image], data_samples=[sample]))
    assert bounds_of(corners(result.pred_instances.bboxes).numpy()) == [[5, 8, 30, 12]]
    assert runner.model.shapes == {(64, 96), (96, 64)}
    TTAHook().after_test(runner)
    assert runner.model.test_step.__func__ is Finder.test_step
