//go:build !nogpu

package main

import (
	"github.com/specdec/specdec/cuda"
	"github.com/specdec/specdec/metal"
	"github.com/specdec/specdec/target"
)

func gpus(f modelFlags) devices {
	card := cuda.Options{QuantisedCache: f.CacheQuant == "q8"}
	return devices{
		{Name: "cuda", Open: func() (*target.Device, error) { return cuda.New(card) }, Absent: cuda.ErrNoDevice},
		{Name: "metal", Open: func() (*target.Device, error) { return metal.New(metal.Options{}) }, Absent: metal.ErrNoDevice, Unproven: true},
	}
}
