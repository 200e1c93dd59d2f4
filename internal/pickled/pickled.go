// Package pickled tells users how to convert weights that were released only as a pickle, as some EAGLE-3 drafters were.
package pickled

import (
	"path"
	"strings"
)

// File is the pickle that the commands convert.
const File = "pytorch_model.bin"

// With weights_only, PyTorch runs none of the file's code. Copies part the tensors that share memory, which safetensors refuses.
const script = `import sys, torch, safetensors.torch as s; d = sys.argv[1]; ` +
	`t = torch.load(d + '/` + File + `', 'cpu', weights_only=True); ` +
	`s.save_file({k: v.contiguous().clone() for k, v in t.items()}, d + '/model.safetensors')`

// Convert is a shell command that gives a folder its model.safetensors.
func Convert(folder string) string { return `python -c "` + script + `" ` + quote(folder) }

// Download is Convert for a Hugging Face repository. It also names the folder that it makes.
func Download(repository, revision string) (command, folder string) {
	folder = "./" + path.Base(repository)
	return "hf download " + quote(repository) + " --revision " + quote(revision) + " --local-dir " + quote(folder) + " && " + Convert(folder), folder
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
