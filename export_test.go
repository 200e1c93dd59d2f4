package specdec

import (
	"time"

	"github.com/specdec/specdec/internal/decode"
)

// SetClock replaces the clock from which the controller learns its costs.
func (d *Decoder) SetClock(now func() time.Time) { d.loop.Now = now }

// Usage is what the budget has counted.
func (d *Decoder) Usage() decode.Usage { return d.loop.Usage() }

// Bytes is what a text takes alone.
func (d *Decoder) Bytes(length int) int { return d.loop.Bytes(length) }
