"""The stereo networks' blocks that have a faster form on the CPU."""

from apdepth.stereo import modeling_bridgedepthflow, modeling_mini_stereo, modeling_unos, tuned_mini, tuned_published

TUNED_BLOCKS: dict[type, type] = {
    modeling_mini_stereo.Matcher: tuned_mini.TunedMatcher,
    modeling_mini_stereo.Aggregator: tuned_mini.TunedAggregator,
    modeling_mini_stereo.Hourglass: tuned_mini.TunedHourglass,
    modeling_mini_stereo.Upsampler: tuned_mini.TunedUpsampler,
    modeling_bridgedepthflow.MonodepthNet: tuned_published.TunedMonodepthNet,
    modeling_bridgedepthflow.Bottleneck: tuned_published.TunedBottleneck,
    modeling_bridgedepthflow.UpStage: tuned_published.TunedUpStage,
    modeling_bridgedepthflow.PWCNet: tuned_published.TunedPWCNet,
    modeling_unos.DecoderBlock: tuned_published.TunedDecoderBlock,
}
