package load

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Decode reads an object that stands under a key of a config, if it is there.
func Decode(key string, object json.RawMessage, into any) error {
	if object == nil {
		return nil
	}
	err := json.Unmarshal(object, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s holds an unexpected %s", cmp.Or(wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], key), wrong.Value)
	}
	return err
}

// FlattenRope reads rotary settings that speculators' transformer_layer_config gives for each kind of layer, as its
// target did. speculators uses the sliding ones.
func (c *RopeConfig) FlattenRope(layerConfig json.RawMessage) error {
	var layers struct {
		Rope struct {
			Sliding json.RawMessage `json:"sliding_attention"`
		} `json:"rope_parameters"`
	}
	if err := Decode("transformer_layer_config", layerConfig, &layers); err != nil {
		return err
	}
	return Decode("rope_parameters", layers.Rope.Sliding, &c.RopeParameters)
}
