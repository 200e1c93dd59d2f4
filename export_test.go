package specdec

import "time"

// SetClock replaces the clock from which the controller learns its costs.
func (d *Decoder) SetClock(now func() time.Time) { d.loop.Now = now }
