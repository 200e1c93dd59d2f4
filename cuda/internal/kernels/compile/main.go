// Command compile builds the embedded kernels from ./source with NVRTC 12.4. Newer versions would ask more of
// users' drivers. Put libnvrtc.so.12 on LD_LIBRARY_PATH; pip has it as nvidia-cuda-nvrtc-cu12==12.4.127.
package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"log"
	"os"
	"strings"
	"unsafe"

	"github.com/specdec/specdec/cuda/internal/kernels/source"
	"github.com/specdec/specdec/cuda/internal/native"
)

func main() {
	log.SetFlags(0)
	functions, err := native.Load("libnvrtc.so.12", "nvrtcVersion", "nvrtcCreateProgram", "nvrtcCompileProgram",
		"nvrtcGetProgramLogSize", "nvrtcGetProgramLog", "nvrtcGetCUBINSize", "nvrtcGetCUBIN", "nvrtcGetPTXSize", "nvrtcGetPTX")
	if err != nil {
		log.Fatalf("%v\nInstall nvidia-cuda-nvrtc-cu12==12.4.127 with pip, and put its lib folder on LD_LIBRARY_PATH.", err)
	}
	compiler := nvrtc(functions)
	var major, minor int32
	compiler.must("nvrtcVersion", uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
	if major != 12 || minor != 4 {
		log.Fatalf("NVRTC is version %d.%d, but must be 12.4", major, minor)
	}
	save("sm_90a.cubin.gz", compiler.compile("sm_90a", "CUBIN"))
	save("compute_80.ptx.gz", compiler.compile("compute_80", "PTX"))
}

type nvrtc map[string]uintptr

//go:uintptrescapes
func (n nvrtc) must(function string, args ...uintptr) {
	if code := native.Call(n[function], args...); code != 0 {
		log.Fatalf("%s: error %d", function, code)
	}
}

func text(s string) *byte { return &append([]byte(s), 0)[0] }

// compile passes its own arguments on as options; -Xptxas=-v lists registers and spills.
func (n nvrtc) compile(architecture, kind string) []byte {
	var program uintptr
	n.must("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(text("#include <kernels.cu>"))), 0, 0, 0, 0)
	var options []*byte
	for _, option := range append([]string{"-arch=" + architecture, "-std=c++17", "--fmad=false", "-Isource"}, os.Args[1:]...) {
		options = append(options, text(option))
	}
	code := native.Call(n["nvrtcCompileProgram"], program, uintptr(len(options)), uintptr(unsafe.Pointer(&options[0])))
	report := string(bytes.TrimRight(n.get(program, "ProgramLog"), "\x00"))
	fmt.Fprint(os.Stderr, report)
	if strings.Contains(report, "Potential Performance Loss") {
		log.Fatal("the compiler has serialised warpgroup products, which makes them far slower")
	}
	if code != 0 {
		log.Fatalf("compiling for %s: error %d", architecture, code)
	}
	return n.get(program, kind)
}

func (n nvrtc) get(program uintptr, kind string) []byte {
	var size uintptr
	n.must("nvrtcGet"+kind+"Size", program, uintptr(unsafe.Pointer(&size)))
	data := make([]byte, size)
	n.must("nvrtcGet"+kind, program, uintptr(unsafe.Pointer(&data[0])))
	return data
}

// save notes the source's digest in the header, where a test looks for it.
func save(name string, image []byte) {
	var stored bytes.Buffer
	w, _ := gzip.NewWriterLevel(&stored, gzip.BestCompression) // the level is valid
	w.Comment = source.Digest()
	_, _ = w.Write(image) // into memory
	_ = w.Close()
	if err := os.WriteFile(name, stored.Bytes(), 0o644); err != nil {
		log.Fatal(err)
	}
}
