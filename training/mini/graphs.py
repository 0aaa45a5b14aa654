"""Write the graphs that run the bundled models on a CPU. Run it after changing the pipeline's stages or their configs.

A graph is the pipeline, traced. Its weights become inputs, so that the package holds them only once. It is cut into
parts, because some of its layers may run in bfloat16 and others would then turn smooth surfaces into terraces.
"""

import argparse
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnxscript.optimizer import optimize

import apdepth
from apdepth.export import MonocularGraph, trace
from apdepth.inference.compiled import COMPILED_MODELS, graph_file, read_weights
from apdepth.io.files import staged_files
from apdepth.model_names import HEAD_OUTPUTS, HEADS_OF
from apdepth.mono.heads import Heads
from training.mini.rewrites import rewrite


def may_be_bfloat16(node: NodeProto, part: int) -> bool:
    """The prior after its embeddings, the U-Net, and the VAE where it encodes the photo, which it does early.

    OpenVINO leaves the results of a part's last layer in float32. On depth, the VAE would add speckle.
    """
    scopes = {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes", "")
    in_prior = "'parts.prior" in scopes and "backbone.embeddings'" not in scopes
    return in_prior or "'parts.unet'" in scopes or ("'encoder.layers'" in scopes and part < 2)


def weights_to_inputs(graph: GraphProto, name: str) -> None:
    """Turn the weights into inputs that have their names on disk. Libraries rename them, so their values decide."""
    stored, names = read_weights(name), {}
    for tensor in [one for one in graph.initializer if one.name.startswith("parts.") and "lifted" not in one.name]:
        array = numpy_helper.to_array(tensor)
        alike = (key for key, other in stored.items() if other.shape == array.shape)
        key = next(key for key in alike if np.allclose(stored[key].flat[:64], array.flat[:64], atol=1e-6))
        del stored[key]
        graph.input.append(helper.make_tensor_value_info(key, tensor.data_type, tensor.dims))
        names[tensor.name] = key
        graph.initializer.remove(tensor)
    for node in graph.node:
        node.input[:] = [names.get(value, value) for value in node.input]


def part_numbers(graph: GraphProto) -> dict[str, int]:
    """The part that computes each value which depends on the image. Only the odd parts may be bfloat16."""
    numbers, from_pixels = {"image": 0}, {"image"}
    for node in graph.node:
        if inputs := [numbers[value] for value in node.input if value in numbers]:
            number = max(inputs)
            # Arithmetic on sizes stays where its inputs are, so the patch grid is computed in float32 in part 0.
            if node.op_type != "Shape" and from_pixels.intersection(node.input):
                from_pixels.update(node.output)
                if (number % 2 == 1) != may_be_bfloat16(node, number):
                    number += 1
            numbers |= dict.fromkeys(node.output, number)
    # The steps within one of torch's operators stay together. Only an operator's result has a recorded shape.
    described = (*graph.input, *graph.value_info, *graph.output)
    typed = {value.name for value in described if value.type.tensor_type.HasField("shape")}
    for node in reversed(graph.node):
        numbers |= {value: numbers[node.output[0]] for value in node.input if value in numbers and value not in typed}
    return numbers


def split(model: ModelProto) -> list[ModelProto]:
    graph, numbers = model.graph, part_numbers(model.graph)
    weights = [value.name for value in graph.input if value.name != "image"]
    reads = {
        (numbers[node.output[0]], value) for node in graph.node if node.output[0] in numbers for value in node.input
    }
    passed = sorted((reader, value) for reader, value in reads if numbers.get(value, reader) < reader)
    results = sorted({value for _, value in passed} - {"image"} | {value.name for value in graph.output})
    extractor, parts = onnx.utils.Extractor(model), []
    for number in range(max(numbers.values()) + 1):
        inputs = [value for reader, value in passed if reader == number] if number else ["image"]
        part = optimize(extractor.extract_model([*inputs, *weights], [v for v in results if numbers[v] == number]))
        used = {value for node in part.graph.node for value in node.input}
        for value in [value for value in part.graph.input if value.name not in used]:
            part.graph.input.remove(value)
        for entry in (*part.graph.node, *part.graph.input, *part.graph.output, *part.graph.initializer):
            entry.ClearField("metadata_props")  # They hold stack traces, with local paths.
        part.graph.ClearField("value_info")
        parts.append(part)
    return parts


def write_graphs(name: str, form: str, path: Path) -> None:
    pipeline = apdepth.load(name, device="cpu", tuned=False)
    rewrite(pipeline)
    graph = (
        Heads(pipeline.prior, name, form) if form in HEAD_OUTPUTS else MonocularGraph(pipeline, True, form == "fast")
    )
    model = trace(graph, optimize=False).model_proto
    weights_to_inputs(model.graph, name)
    with staged_files(path.parent, last=path.name) as scratch, ZipFile(scratch / path.name, "w") as archive:
        for number, part in enumerate(split(model)):
            # The name tells `CompiledModel` the precision. The entry has no date, so that the file is repeatable.
            entry = ZipInfo(f"{number}-{'any' if number % 2 else 'float32'}.onnx")
            archive.writestr(entry, part.SerializeToString(), ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=COMPILED_MODELS, default=COMPILED_MODELS)
    for name in parser.parse_args().models:
        for form in ("full", "fast", *(HEAD_OUTPUTS if HEADS_OF[name] == name else ())):
            write_graphs(name, form, graph_file(name, form))
            print(f"Wrote {graph_file(name, form)}")


if __name__ == "__main__":
    main()
