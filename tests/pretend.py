"""A second device without a GPU. Its tensors hold CPU values, and refuse what a GPU refuses.

That is: an operation on tensors of both devices, `.numpy()`, a CPU generator, and, as on Apple's
GPUs, float64. Importing this module makes it torch's accelerator and what "auto" means, for good.
So only a process that was started for that purpose imports it, never pytest's own.
"""

import copy
from functools import partial

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from vael_lib import devices

NAME = "pretend"
_setup_privateuseone_for_python_backend(NAME)
DEVICE, CPU = torch.device(NAME, 0), torch.device("cpu")
aten = torch.ops.aten

COPIES = {aten.copy_.default, aten._to_copy.default, aten._has_compatible_shallow_copy_type.default}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
JOINING = {aten.cat, aten.stack}
# What makes a tensor from no other. torch builds the remaining factories from these.
FACTORIES = [
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
    aten.linspace.default,
    aten.randperm.default,
    aten.tril_indices.default,
    aten.triu_indices.default,
]


class DeviceFault(BaseException):
    """What would fail on a GPU. It is no Exception, so that no handler of the kit can hide it."""


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        if real.dtype == torch.float64:
            raise DeviceFault("This device has no float64.")
        with torch.inference_mode(real.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                real.shape,
                real.stride(),
                real.storage_offset(),
                dtype=real.dtype,
                device=DEVICE,
            )
        tensor.held = real
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **kwargs or {})

    def numpy(self, force=False):
        if not force:
            raise DeviceFault("numpy cannot read a tensor on the device. Call .cpu() first.")
        return self.held.numpy()

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"Pretend({self.held})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __deepcopy__(self, memo):
        twin = Pretend(self.held.clone()).requires_grad_(self.requires_grad)
        vars(twin).update({k: copy.deepcopy(v, memo) for k, v in vars(self).items() if k != "held"})
        return twin


def run(operation, *args, **kwargs):
    """Check an operation, do it on the CPU, and put its results on the device."""
    check(operation, args, kwargs)
    leaving = kwargs.get("device") == CPU
    if kwargs.get("device") is not None:
        kwargs["device"] = CPU
    result = operation(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
    if leaving:
        return result
    if "out" in kwargs or (args and result is getattr(args[0], "held", args[0]) is not None):
        return changed_in_place(kwargs.get("out", args[0]), operation, result)
    return wrap(result)


def changed_in_place(tensor, operation, result):
    if not operation._schema.is_mutable:  # it merely handed its argument back
        return wrap(result)
    if isinstance(tensor, Pretend) and tensor.shape != result.shape:  # as by unsqueeze_
        tensor.data = Pretend(result)
    return tensor


def check(operation, args, kwargs):
    if kwargs.get("generator") is not None:
        raise DeviceFault(f"{operation} got a CPU generator for a tensor on the device.")
    if operation in COPIES:
        return
    if operation.overloadpacket in INDEXING and isinstance(args[0], Pretend):
        args = args[:1] + args[2:]  # the indices may be on the CPU
    # A single number on the CPU may take part, but may not be written to or joined to others.
    numbers_too = operation.overloadpacket in JOINING
    for place, argument in enumerate([*args, *kwargs.values()]):
        for tensor in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(tensor, torch.Tensor) and not isinstance(tensor, Pretend):
                written = place == 0 and operation._schema.is_mutable
                if tensor.ndim or written or numbers_too:
                    raise DeviceFault(f"{operation} got tensors on the device and on the CPU.")


def unwrap(value):
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value.held if isinstance(value, Pretend) else value


def wrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(wrap, value))
    return Pretend(value) if isinstance(value, torch.Tensor) else value


def copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` copies by this route, and passes `Pretend` by."""
    unwrap(target).copy_(unwrap(source))
    return target


torch.autograd.set_multithreading_enabled(False)  # a device's own thread would only cost time
library = torch.library.Library("aten", "IMPL")
library.impl("_copy_from", copy_from, "PrivateUse1")
for factory in FACTORIES:
    library.impl(factory, partial(run, factory), "PrivateUse1")
devices.KINDS.append(NAME)
devices._best_device = lambda: torch.device(NAME)
