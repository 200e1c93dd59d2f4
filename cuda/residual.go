package cuda

import "github.com/specdec/specdec/internal/backend"

const noKernel = "this model needs an operation that CUDA does not have: use the CPU"

func (d *device) Activate(_, _ backend.Tensor, _ backend.Activation) { d.failf(noKernel) }

func (d *device) Cap(backend.Tensor, float32) { d.failf(noKernel) }

func (d *device) Add(backend.Add) { d.failf(noKernel) }
