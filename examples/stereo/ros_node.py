"""A ROS 2 node that publishes a stereo rig's depth. It has never been run."""

import rclpy
from cv_bridge import CvBridge
from message_filters import ApproximateTimeSynchronizer, Subscriber
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

import apdepth


class StereoDepth(Node):
    def __init__(self) -> None:
        super().__init__("apdepth")
        self.bridge = CvBridge()
        self.matcher = apdepth.StereoMatcher(calibration=["left.yaml", "right.yaml"], views="raw")
        self.publisher = self.create_publisher(Image, "depth", 1)
        newest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        views = [Subscriber(self, Image, f"{side}/image_raw", qos_profile=newest) for side in ("left", "right")]
        self.pairs = ApproximateTimeSynchronizer(views, queue_size=2, slop=0.01)
        self.pairs.registerCallback(self.on_pair)

    def on_pair(self, left: Image, right: Image) -> None:
        result = self.matcher(*(self.bridge.imgmsg_to_cv2(view, "rgb8") for view in (left, right)))
        depth = result.depth()  # Meters, for the rectified left view
        depth[(depth == 0) | result.occluded] = float("nan")  # A robot is better off without guesses.
        message = self.bridge.cv2_to_imgmsg(depth, "32FC1")
        message.header = left.header
        self.publisher.publish(message)


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(StereoDepth())
