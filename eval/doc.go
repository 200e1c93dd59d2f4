// Package eval compares drafters over suites of prompts, and captures hidden states over them.
//
// [Evaluate] scores each drafter and setting, live or by replay, and writes reports to a folder. Replay runs
// the target once a prompt, and gives exactly the live counts because the text does not depend on the drafter.
// [ReadSuite] reads the prompts. [Merge] joins the shards of an evaluation, [Compare] is a regression gate over two, and
// [Capture] writes the files that package capture reads.
package eval
