package stepwise

import "slices"

// doubts lists the settings that mean one thing to some trainers and servers, and another to others.
func (c *eagleConfig) doubts(d *Drafter, taps [][]int) (doubts []doubt) {
	if len(taps) == 2 {
		reads := func(layers []int) reading {
			return reading{"reading the target's layers " + list(layers), func() { d.setTaps(layers) }}
		}
		key := "eagle_aux_hidden_state_layer_ids"
		if c.dialect == gguf {
			key = "target_layers"
		}
		doubts = append(doubts, doubt{
			about: key + " may count layers' inputs or outputs", depth: 1,
			readings: [2]reading{reads(taps[0]), reads(taps[1])}, remedy: "--draft-layers or Options.DraftLayers overrides this",
		})
	}
	if c.dialect == speculators && c.NormedResidual == nil {
		doubts = append(doubts, doubt{
			about: "norm_before_residual is missing, and has two defaults", depth: 1, remedy: "setting it in config.json overrides this",
			readings: offOrOn(&d.body.(*eagle3).normedResidual, "taking it as false", "taking it as true"),
		})
	}
	switch {
	case c.NormedFor != "":
	case c.dialect == flat && c.NormsOutput != nil:
		doubts = append(doubts, c.outputDoubt(d))
	case c.dialect == gguf && c.NormsAllTaps: // By default speculators sets both flags, and the converter keeps one.
		doubts = append(doubts, doubt{
			about: "GGUF does not record norm_output", depth: 2, remedy: "the drafter's safetensors release has the setting",
			readings: offOrOn(&d.feedsNormed, "taking it as false", "taking it as true"),
		})
	}
	return doubts
}

func (c *eagleConfig) outputDoubt(d *Drafter) doubt {
	output := doubt{about: "norm_output has two meanings"}
	if *c.NormsOutput {
		output.depth, output.remedy = 2, `"specdec_norm_output": "head" or "both" in config.json overrides this`
		output.readings = offOrOn(&d.feedsNormed, "norming only the head's input, as SpecForge does", "feeding the normed state back, as EAGLE-3.1 does")
	} else {
		output.depth, output.remedy = 1, `"specdec_norm_output": "head" or "none" in config.json overrides this`
		output.readings = offOrOn(&d.rawHead, "norming the head's input, as vLLM does", "not norming the head's input, as SpecForge does")
	}
	if specForge := slices.Contains(c.Architectures, "LlamaForCausalLMEagle3"); specForge != *c.NormsOutput {
		slices.Reverse(output.readings[:]) // SpecForge's meaning is the usual one under the name of its own class.
	}
	return output
}

func offOrOn(setting *bool, off, on string) [2]reading {
	return [2]reading{{off, func() { *setting = false }}, {on, func() { *setting = true }}}
}
