"""HRSC2016: ships as a centre, a size and radians clockwise on the screen."""

from xml.etree.ElementTree import Element

import numpy as np

from gmiou_mmrotate.dota.convert.formats.xml.fields import radian_box

SIZE = ("Img_SizeWidth", "Img_SizeHeight")


def objects(root: Element) -> list[Element]:
    return list(root.iter("HRSC_Object"))


def name(element: Element) -> str:
    """`Class_ID` gives the type of ship, but the benchmark has one class."""
    return "ship"


def corners(element: Element) -> np.ndarray:
    return radian_box(element, ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"))
