"""The result of every prediction."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from apdepth.calibration import read_calibration
from apdepth.errors import InputError
from apdepth.geometry.cameras import Intrinsics
from apdepth.geometry.normals import estimate_normals
from apdepth.geometry.surfaces import MAX_VERTICES, Surface, triangulate, unproject
from apdepth.io.images import load_image
from apdepth.io.maps import quantiles, resize_map
from apdepth.io.pictures import colorize, encode_picture, write_output
from apdepth.results.outputs import Outputs, gray_levels, with_color_bar

if TYPE_CHECKING:
    from apdepth.geometry.completion import Completion
    from apdepth.inference.estimates import Estimates

_OUTPUT_BY_SUFFIX = {".npy": "depth", ".exr": "exr", ".glb": "mesh", ".ply": "mesh", ".stl": "mesh"}


class DepthMap:
    """The depth of one image. Its maps are HxW arrays at the size of the upright image.

    Args:
        depth: Along the optical axis, or for a panorama the distance from the camera. 0, NaN and infinity are unknown.
            It may be smaller than `image`.
        unit: `"m"`, or `"relative"` for depth that is right up to one scale.
        image: The upright RGB photo.
        camera: In pixels of `image`. By default it comes from `estimates`, or 60 degrees are assumed.
        relative: The 0..1 map, if it is not to be derived from `depth`.
        sky: True on sky, at the size of `depth`.
        visible: False on transparent pixels, which then have no depth. By default, it is the alpha of `image`.
        uncertainty: The spread of `relative` between the views of an ensemble.
        disparity_range: The disparities that are black and white in a picture; by default the map's own extremes.
        has_true_shape: False for a model whose depth has an unknown shift as well.
        camera_source: Where `camera` came from, for `describe`.
        scale_source: For meters that were not measured, this says that they are estimated, and how.
        estimates: From `apdepth.predict`: the model's heads, which find the camera, the normals and the scale.
        has_relief: `depth` has its small shapes already, so that `with_relief` adds none.
        orientation: The EXIF orientation that was applied to `image`, and is applied to a sensor's file too.
        time, shot: For a video frame, its seconds from the start and the number of cuts before it.

    Example:
        >>> result = DepthMap(np.array([[1.0, 2.0], [4.0, 0.0]]), "m")
        >>> result.disparity.tolist()
        [[1.0, 0.5], [0.25, 0.0]]
    """

    def __init__(
        self,
        depth: np.ndarray,
        unit: str = "relative",
        image: Image.Image | np.ndarray | None = None,
        camera: Intrinsics | None = None,
        *,
        relative: np.ndarray | None = None,
        sky: np.ndarray | None = None,
        visible: np.ndarray | None = None,
        uncertainty: np.ndarray | None = None,
        disparity_range: tuple[float, float] | None = None,
        has_true_shape: bool = True,
        camera_source: str = "given",
        scale_source: str = "given",
        estimates: "Estimates | None" = None,
        has_relief: bool = False,
        orientation: int = 1,
        time: float | None = None,
        shot: int | None = None,
    ) -> None:
        depth = np.asarray(depth, np.float32)
        sky = np.zeros(depth.shape, bool) if sky is None else np.asarray(sky, bool)
        if unit not in ("m", "relative"):
            raise InputError(f'the unit of a depth map is "m" or "relative", not {unit!r}')
        if depth.ndim != 2 or not depth.size or sky.shape != depth.shape:
            raise InputError(f"`depth` and `sky` must be HxW maps of one size, not {depth.shape} and {sky.shape}")
        depth = np.where((depth > 0) & (depth < np.inf) & ~sky, depth, 0)
        depth[sky] = depth.max() or 1
        self._depth, self._sky, self._relative = depth, sky, relative
        self._before_points: DepthMap | None = None
        self.unit, self.uncertainty = unit, uncertainty
        if not (image is None or (isinstance(image, Image.Image) and image.mode == "RGB")):
            photo = load_image(image)
            image, visible = photo.image, photo.visible if visible is None else visible
        self.image, self._visible = image, visible
        self.shape: tuple[int, ...] = image.size[::-1] if image else (depth if relative is None else relative).shape
        if camera:
            self.camera = camera
        self.camera_source = camera_source if camera else "estimated" if estimates else "assumed"
        self.estimates, self.scale_source, self.has_relief = estimates, scale_source, has_relief
        self.disparity_range, self.has_true_shape, self.orientation = disparity_range, has_true_shape, orientation
        self.time, self.shot = time, shot
        self.completion: Completion | None = None
        """After `with_points`, how well the prediction agreed with the points."""
        if visible is not None:  # At full size, so that the outline is the photo's own.
            visible = resize_map(visible.astype(np.float32), self.shape) > 0.5
            self._depth, self._sky = self.depth, self.sky = self.depth * visible, self.sky & visible
            self._relative = None if relative is None else np.where(visible, relative, 1)

    @classmethod
    def from_disparity(cls, disparity: np.ndarray, **fields: Any) -> "DepthMap":
        """From HxW inverse depth, in which 0 is sky. `fields` are those of the constructor."""
        with np.errstate(divide="ignore"):
            return cls(1 / disparity, sky=disparity <= 0, **fields)

    @cached_property
    def camera(self) -> Intrinsics:
        """In pixels of `image`. `camera_source` says whether it was given, read from the file, estimated or assumed."""
        return self.estimates.camera(self.shape) if self.estimates else Intrinsics.from_field_of_view(60, self.shape)

    @cached_property
    def depth(self) -> np.ndarray:
        """float32 in `unit`. 0 is unknown, and sky has the depth of the farthest surface."""
        if self._depth.shape == self.shape or not self._depth.all():
            return resize_map(self._depth, self.shape, Image.Resampling.NEAREST)
        return 1 / resize_map(1 / self._depth, self.shape)  # A plane is linear in inverse depth.

    @cached_property
    def sky(self) -> np.ndarray:
        """True on sky, and on what is too far to tell from it."""
        return resize_map(self._sky.astype(np.float32), self.shape) > 0.5

    @cached_property
    def disparity(self) -> np.ndarray:
        """1 / `depth`, so that larger is nearer. It is 0 on sky and where depth is unknown."""
        return np.divide(1, self.depth, out=np.zeros_like(self.depth), where=(self.depth > 0) & ~self.sky)

    @cached_property
    def range(self) -> tuple[float, float]:
        """The near and far depth of the surfaces, without the outermost thousandth at each end."""
        near, far = quantiles(self._depth[(self._depth > 0) & ~self._sky], [0.001, 0.999])
        return near, far

    @cached_property
    def normals(self) -> np.ndarray:
        """HxWx3 unit vectors: x right, y up and z at the viewer, whom sky and unknown pixels face."""
        found = estimate_normals(np.where((self._depth > 0) & ~self._sky, self._depth, np.nan), self.camera, self.shape)
        if self.estimates:  # The head and the depth's slopes err in different places, so a mix beats the head alone.
            found += 4 * self.estimates.normals(self.shape) * (self.disparity[..., None] > 0)
            found /= np.linalg.norm(found, axis=2, keepdims=True)
        return found

    @property
    def relative(self) -> np.ndarray:
        """float32 from 0 (near) to 1 (far), as the pipeline's `prediction`."""
        if self._relative is None:
            near, far = self.range
            scaled = (self.depth - near) / max(far - near, 1e-6)
            self._relative = np.where(self.depth > 0, scaled.clip(0, 1), 1)
        return self._relative

    def with_points(
        self,
        points: Any,
        scale: float | str | None = None,
        calibration: Any = None,
        check_points: bool = True,
        *,
        from_camera: bool = False,
    ) -> "DepthMap":
        """The same scene in meters. One measured distance is enough, and more refine the shape. No model runs.

        Args:
            points: Rows of x, y and meters; a depth map with holes; 3D points; or a file of any of these. They take
                the place of earlier ones. Depth is along the optical axis, or in a panorama from the camera.
            scale: Stored units per meter, such as 1000, or the unit's name, such as `"mm"`.
            calibration: What `read_calibration` takes. It gives the result its camera, and 3D points their extrinsics.
            check_points: Refuse points that contradict the predicted shape, as swapped axes and inverse depth do.
            from_camera: The values of rows or of a map are distances from the camera, as a tape measure gives them.
        """
        # SciPy's spatial module is slow to import.
        from apdepth.geometry.completion import complete_depth, complete_from_disparity
        from apdepth.geometry.sensors import read_points, require_agreement

        if isinstance(points, DepthMap):
            if points.unit != "m":
                raise InputError("the points must be measured, and this depth map has no meters")
            points, scale = np.where(points.sky, 0, points.depth), None
        start = self._before_points or self
        camera, extrinsics = self.camera if from_camera else self._camera_so_far, None
        if calibration is not None:
            described, size = read_calibration(calibration), (self.shape[1], self.shape[0])
            fitted = described.for_image(size, self.orientation)
            if fitted.intrinsics != camera:  # Of a raw and a rectified camera, a map keeps its own.
                fitted = described.for_photo().for_image(size, self.orientation)
            camera, extrinsics = fitted.intrinsics, fitted.extrinsics
        points = read_points(
            points,
            self.shape,
            scale=scale,
            camera=camera,
            extrinsics=extrinsics,
            orientation=self.orientation,
            from_camera=from_camera,
        )
        if check_points:
            require_agreement(points, start.disparity)
        if start.has_true_shape:
            completion = complete_from_disparity(start.disparity, points, self.image, camera)
        else:
            completion = complete_depth(start.relative, points, self.image, check_points=False, camera=camera)
        result = self._in_meters(completion.depth, np.isinf(completion.depth) & start.sky, camera)
        result.completion, result.has_relief = completion, True  # A mesh then keeps to what was measured.
        return result

    def with_length(self, a: Sequence[float], b: Sequence[float], meters: float) -> "DepthMap":
        """The same scene, scaled so that the pixels `a` and `b`, each (x, y), are so many meters apart in 3D."""
        if not self.has_true_shape:
            raise InputError("this model's depth has an unknown shift as well as scale, so give it three distances")
        if not (0 < meters < np.inf and (length := self.length(a, b))):
            raise InputError("a known length is a positive number of meters, between two different pixels")
        return self._in_meters(self._depth * (meters / length), self._sky, self.camera)

    def with_estimated_scale(self, reference: np.ndarray | None = None) -> "DepthMap":
        """The same scene in meters that are estimated from the photo alone, and so are only a guide.

        Args:
            reference: A metric model's depth for this photo, at any size. It takes the place of the bundled scale head.
        """
        if not self.has_true_shape:
            raise InputError("This depth has an unknown shift as well as scale, so it needs measured points.", "metric")
        if reference is not None:
            weights, source = np.ones(reference.shape), "estimated by a metric model"
        elif self.estimates:
            reference, weights = self.estimates.depth(self.camera, self.shape)
            source = "estimated, typically 20% off and sometimes far more"
        else:
            raise InputError("There is no scale head for this model or this lens. Name a metric model.", "metric_model")
        surface = np.where(self._sky | (self._depth == 0), np.nan, self._depth)
        ratios = reference / resize_map(surface, reference.shape, Image.Resampling.BOX)
        if not (usable := ratios > 0).any():
            raise InputError("This photo shows no surface whose distance could be estimated.", "metric")
        scale = np.quantile(ratios[usable], 0.5, weights=weights[usable], method="inverted_cdf")
        result = self._in_meters(self._depth * scale, self._sky, self._camera_so_far)
        result.scale_source = source
        return result

    def with_relief(self) -> "DepthMap":
        """The same scene with the small shapes that the normals show, such as a face.

        Meshes and control images have them anyway. Without a normals head, or after `with_points`, nothing changes.
        """
        if self.has_relief or not (self.estimates and self.has_true_shape):
            return self
        from apdepth.geometry.relief import add_relief  # SciPy is slow to import.

        size = self._depth.shape
        normals = self.estimates.normals(size)
        depth = add_relief(self._depth * ~self._sky, normals, self.camera.resized(self.shape, size))
        result = self._with_depth(depth, self.unit, self._sky, self.camera, None)
        result.scale_source, result.has_relief = self.scale_source, True
        return result

    def distance(self, pixel: Sequence[float]) -> float:
        """From the camera to what the pixel (x, y) shows, in `unit`. Off center, this may exceed its depth."""
        return float(np.linalg.norm(self._point_at(pixel)))

    def length(self, a: Sequence[float], b: Sequence[float]) -> float:
        """The straight line between what two pixels (x, y) show, in `unit`."""
        return float(np.linalg.norm(self._point_at(a) - self._point_at(b)))

    def _point_at(self, pixel: Sequence[float]) -> np.ndarray:
        (x, y), (height, width) = pixel, self.shape
        if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
            raise InputError(f"x={x:g}, y={y:g} lies outside the {width}x{height} image")
        at, ray = (int(y + 0.5), int(x + 0.5)), self.camera.rays_at(x, y)
        if not self.disparity[at] or np.isnan(ray).any():
            raise InputError(f"x={x:g}, y={y:g} lies on sky, or on a pixel that has no depth")
        return ray * self.depth[at]

    @property
    def _camera_so_far(self) -> Intrinsics | None:
        """`camera`, unless a head would have to run for it."""
        return vars(self).get("camera") if self.estimates else self.camera

    def _with_depth(
        self, depth: np.ndarray, unit: str, sky: np.ndarray, camera: Intrinsics | None, relative: np.ndarray | None
    ) -> "DepthMap":
        fields = {name: getattr(self, name) for name in ("uncertainty", "orientation", "time", "shot")}
        fields["camera_source"] = self.camera_source if camera == self._camera_so_far else "given"
        fields |= {"relative": relative, "sky": sky, "visible": self._visible, "estimates": self.estimates}
        return DepthMap(depth, unit, self.image, camera, **fields)

    def _in_meters(self, depth: np.ndarray, sky: np.ndarray, camera: Intrinsics | None) -> "DepthMap":
        result = self._with_depth(depth, "m", sky, camera, self.relative)
        result._before_points, result.has_relief = self._before_points or self, self.has_relief
        return result

    def picture(self, output: str = "depth_colored", color_map: str = "Spectral", scale: bool = False) -> Image.Image:
        """One output as an 8-bit image. `save` writes `"depth_bw"` and `"disparity"` in 16 bits.

        Args:
            output: `"depth_colored"` (near is red), `"depth_bw"` (black near), `"disparity"` or `"control"` (white
                near, as Depth Anything and ControlNet have it), `"normals"` (red right), `"control_normals"` (red
                left, as ControlNet has it) or `"sky"`.
            color_map: A matplotlib color map.
            scale: For `depth_colored`: color by `depth`, and add a labeled color bar below the picture.
        """
        if output == "depth_colored":
            return with_color_bar(self, color_map) if scale else colorize(self.relative, color_map=color_map)
        if output in ("depth_bw", "disparity", "control"):
            shown = self.with_relief() if output == "control" else self
            return Image.fromarray((gray_levels(shown, output) >> 8).astype(np.uint8)).convert("RGB")
        if output in ("normals", "control_normals"):
            factors = np.array([127.5 if output == "normals" else -127.5, 127.5, 127.5], np.float32)
            return Image.fromarray((self.normals * factors + 128).clip(0, 255).astype(np.uint8))
        if output == "sky":
            return Image.fromarray(self.sky * np.uint8(255))
        raise InputError(f"{output!r} is not a picture. Choose one such as depth_colored, control or normals.")

    def points(self) -> np.ndarray:
        """HxWx3 positions in `unit`: x right, y up and z at the viewer. NaN on sky and where depth is unknown."""
        return self.camera.rays(self.shape) * np.where(self.disparity > 0, self.depth, np.nan)[..., None]

    def colors(self) -> Image.Image:
        """The photo, or without one the colored depth."""
        return self.picture() if self.image is None else self.image

    def mesh(self, max_vertices: int = MAX_VERTICES) -> Surface:
        """Triangles in the axes of `points`, torn at depth edges, with the photo as their texture.

        Sky, and what is over six times as far as the median (in a panorama, 20 times), would dwarf the scene. In meters
        it is left out, so that every vertex is true. Otherwise it becomes a backdrop.
        """
        if (detailed := self.with_relief()) is not self:
            return detailed.mesh(max_vertices)
        limit = min(self._far_limit() or 1, self._depth.max())
        depth = np.where(self._sky | (self._depth > limit), 0 if self.unit == "m" else limit, self._depth)
        return triangulate(depth, self.colors(), self.camera, max_vertices)

    def point_cloud(self, max_vertices: int = MAX_VERTICES) -> Surface:
        """Colored points. Sky, flying pixels at depth edges, and what is too far for `mesh` are left out."""
        is_far = self.sky | (self.depth > self._far_limit())
        return unproject(np.where(is_far, 0, self.depth), self.colors(), self.camera, max_vertices)

    def _far_limit(self) -> float:
        factor = 20 if self.camera.is_panorama else 6  # Most of a panorama is the nearby floor and ceiling.
        return factor * quantiles(self._depth[(self._depth > 0) & ~self._sky], [0.5])[0]

    def save(
        self,
        path: str | PathLike[str],
        output: str | None = None,
        *,
        color_map: str = "Spectral",
        max_vertices: int = MAX_VERTICES,
        relief_width: float = 100.0,
        relief_height: float = 5.0,
    ) -> None:
        """Write one file. The options after `output` are those of `Outputs`.

        Args:
            path: Its suffix chooses the output: the color picture for `.png`, `.jpg` and `.tif`, `depth` for `.npy`
                and `.exr`, the mesh for `.glb` and `.ply`, and a bas-relief for `.stl`.
            output: Another output of that format, such as `"disparity"`, `"depth_mm"`, `"normals"` or `"point_cloud"`.
        """
        suffix = Path(path).suffix.lower()
        outputs = Outputs((), color_map, None, None, max_vertices, relief_width, relief_height)
        write_output(Path(path), outputs.encode(self, output or _OUTPUT_BY_SUFFIX.get(suffix, "depth_colored"), suffix))

    def describe(self) -> str:
        """One line that says what the numbers mean, and what was assumed."""
        near, far = self.range
        if self.unit == "m":
            values = f"meters, from {near:.4g} to {far:.4g}"
            values += "" if self.scale_source == "given" else f", {self.scale_source}"
        else:
            values = f"relative depth from {near:.3g} to {far:.3g}, with an unknown scale"
            values += "" if self.has_true_shape else " and shift"
        return f"{values}; {self.describe_camera()}"

    def describe_camera(self) -> str:
        """Its field of view, and where that came from."""
        if self.camera.is_panorama:
            across, down = np.degrees([self.shape[1] / self.camera.fx, self.shape[0] / self.camera.fy])
            return f"a panorama of {across:.0f}x{down:.0f} degrees, {self.camera_source}; depth is from the camera"
        return f"field of view {self.camera.field_of_view(self.shape):.0f} degrees, {self.camera_source}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.depth, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"DepthMap({self.shape[1]}x{self.shape[0]}: {self.describe()})"

    def _repr_png_(self) -> bytes:
        picture = self.picture(scale=self.unit == "m")
        picture.thumbnail((900, 900))
        return encode_picture(picture, ".png", self.describe())
