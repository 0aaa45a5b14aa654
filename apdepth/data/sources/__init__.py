"""The published datasets, one file each."""

from apdepth.data.sources.diode import DIODE
from apdepth.data.sources.eth3d import ETH3D
from apdepth.data.sources.hypersim import HYPERSIM
from apdepth.data.sources.kitti import KITTI
from apdepth.data.sources.kitti_stereo import KITTI_2012, KITTI_2015, KITTI_RAW
from apdepth.data.sources.middlebury import MIDDLEBURY
from apdepth.data.sources.nyu import NYU
from apdepth.data.sources.scannet import SCANNET
from apdepth.data.sources.vkitti import VKITTI

SOURCES = {
    source.name: source
    for source in (HYPERSIM, VKITTI, NYU, KITTI, ETH3D, SCANNET, DIODE, KITTI_RAW, KITTI_2012, KITTI_2015, MIDDLEBURY)
}
