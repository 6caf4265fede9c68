"""One hand-written kernel for generated cases: registers and a shared image go in, a body runs, and both come out.

The inputs come from a hash, not from a random generator, so that results recorded on a GPU stay valid.
"""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from descriptors import TensorMap
from tcgen05.runtime import Kernel, Launch


class Draw:
    """Numbers that depend only on a name."""

    def __init__(self, name):
        self.name, self.count = name, 0

    def words(self, *shape):
        self.count += 1
        data = hashlib.shake_128(f"{self.name} {self.count}".encode()).digest(8 * int(np.prod(shape)))
        return np.frombuffer(data, np.uint64).reshape(shape)

    def integers(self, low, high, *shape):
        values = (self.words(*shape) % np.uint64(high - low)).astype(np.int64) + low
        return values if shape else int(values)

    def choice(self, options):
        return options[self.integers(0, len(options))]

    def floats(self, dtype, *shape, spread=3):
        """Finite values with full mantissas, and exponents within `spread` of zero."""
        mantissas = self.integers(-(1 << 53), 1 << 53, *shape) / 2.0**52
        values = np.ldexp(mantissas, self.integers(-spread, spread + 1, *shape))
        # Versions of ml_dtypes differ in how they round a float64.
        return (values if issubclass(np.dtype(dtype).type, np.floating) else values.astype(np.float32)).astype(dtype)


@dataclass
class Case:
    """`body` reads %a0.., writes %d0.., and finds the image at %smem, an mbarrier at %bar and a tensor map at %map."""

    body: str
    inputs: np.ndarray  # uint32: (registers, threads)
    outputs: int = 0
    image: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    tensor: np.ndarray | None = None
    map_options: dict = field(default_factory=dict)
    block: int = 128

    def ptx(self, arch):
        threads, image_bytes = self.inputs.shape[1], self.image.nbytes
        loads = "\n".join(f"ld.global.b32 %a{i}, [%in+{4 * threads * i}];" for i in range(len(self.inputs)))
        stores = "\n".join(f"st.global.b32 [%out+{4 * threads * i}], %d{i};" for i in range(self.outputs))
        has_map = self.tensor is not None
        return f"""
.version 8.8
.target {arch}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry rig(.param .u64 inputs, .param .u64 outputs, .param .u64 image
    {", .param .align 64 .b8 tensor_map[128]" * has_map})
{{
.reg .b32 %a<200>, %d<200>, %r<8>, %t, %smem, %bar;
.reg .b64 %q<8>, %in, %out, %image, %map;
.reg .b16 %h<8>;
.reg .b8 %b<8>;
.reg .pred %p<8>, %first;
mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, {self.block}, %t; mul.wide.u32 %q0, %r0, 4;
ld.param.u64 %in, [inputs]; add.u64 %in, %in, %q0;
ld.param.u64 %out, [outputs]; add.u64 %out, %out, %q0;
ld.param.u64 %image, [image];
{"mov.u64 %map, tensor_map; cvta.param.u64 %map, %map;" * has_map}
mov.u32 %smem, dynamic; add.u32 %bar, %smem, {image_bytes}; setp.eq.u32 %first, %t, 0;
@%first mbarrier.init.shared.b64 [%bar], 1;
{self._move_image("ld.global.v4.b32 {0}, [%q0]; st.shared.v4.b32 [%r1], {0};")}
fence.proxy.async; bar.sync 0;
{loads}
{self.body}
{stores}
bar.sync 0;
{self._move_image("ld.shared.v4.b32 {0}, [%r1]; st.global.v4.b32 [%q0], {0};")}
}}
"""

    def _move_image(self, move):
        return f"""{{ mul.lo.u32 %r0, %t, 16;
next: setp.ge.u32 %p0, %r0, {self.image.nbytes}; @%p0 bra done;
cvt.u64.u32 %q0, %r0; add.u64 %q0, %q0, %image; add.u32 %r1, %r0, %smem; {move.format("{%r4, %r5, %r6, %r7}")}
add.u32 %r0, %r0, {16 * self.block}; bra next;
done: }}"""

    def arguments(self):
        """The kernel's arguments, and those arrays among them that it writes."""
        outputs = np.zeros((max(self.outputs, 1), self.inputs.shape[1]), np.uint32)
        image = np.concatenate([self.image.ravel().view(np.uint8), np.zeros(16, np.uint8)])
        args, results = [np.ascontiguousarray(self.inputs), outputs, image], [outputs, image]
        if self.tensor is not None:
            results.append(self.tensor.copy())
            options = dict(self.map_options)
            args.append(TensorMap.for_array(results[-1][..., : options.pop("width")], **options))
        return args, results

    def run(self, executor):
        """The registers, the image and the tensor afterwards."""
        args, results = self.arguments()
        kernel = Kernel.from_ptx(self.ptx(executor.arch), block=self.block, shared_bytes=results[1].nbytes)
        executor.run(Launch(kernel, tuple(args), grid=self.inputs.shape[1] // self.block))
        return results


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]


def vector(prefix, count, first=0):
    return "{" + ", ".join(f"%{prefix}{first + i}" for i in range(count)) + "}"
