package metal

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed kernels/*.metal
var kernelFiles embed.FS

// kernelSource joins the files, since Metal compiles one string. Errors still name the file and line.
func kernelSource() string {
	var source strings.Builder
	for _, name := range []string{"common", "rows", "product", "topk", "branch", "experts", "attention", "conv", "delta"} {
		text, _ := kernelFiles.ReadFile("kernels/" + name + ".metal") // they are embedded
		fmt.Fprintf(&source, "#line 1 \"%s.metal\"\n%s", name, text)
	}
	return source.String()
}
