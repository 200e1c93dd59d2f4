//go:build linux && amd64

package emulator

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// Clang is the compiler that the emulator needs.
const Clang = "clang++"

var (
	kernelPattern    = regexp.MustCompile(`kernel void (\w+)\(([^{]*)\) \{`)
	parameterPattern = regexp.MustCompile(`^\s*(.*?) \w+ \[\[(.*)\]\]$`)
	argumentsPattern = regexp.MustCompile(`^constant (\w+)&$`)
	pointerPattern   = regexp.MustCompile(`(\w+ )?\w+(?:<\w+>)?[*&][ >]`)

	// bindings give each kind of parameter its value. Any other kind is an error.
	bindings = map[string]string{
		"threadgroup float* threadgroup(0)":   "static_cast<float*>(shared)",
		"uint3 threadgroup_position_in_grid":  "uint3{x, y, z}",
		"uint simdgroup_index_in_threadgroup": "simd",
		"uint simdgroups_per_threadgroup":     "simds",
		"uint thread_index_in_simdgroup":      "lane",
	}

	// strict makes errors of what Metal would refuse or treat differently, such as a literal of type double.
	strict = []string{"-Werror", "-Wall", "-Wdouble-promotion", "-Wimplicit-float-conversion", "-Wno-unknown-attributes", "-Wno-keyword-macro", "-Wno-pass-failed"}
	host   = []string{"-O2", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-ffp-contract=off", "-mfma", "-mf16c", "-fno-math-errno"}
	hooked = []string{"-fsanitize=thread", "-mllvm", "-tsan-instrument-func-entry-exit=0", "-fno-exceptions", "-fno-vectorize", "-fno-slp-vectorize"}
)

func testdata(path ...string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "testdata", filepath.Join(path...))
}

func clang(input string, args ...[]string) (string, error) {
	command := exec.Command(Clang, slices.Concat(args...)...)
	var messages strings.Builder
	command.Stdin, command.Stderr = strings.NewReader(input), &messages
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", Clang, err, &messages)
	}
	return string(output), nil
}

// CheckAddressSpaces has clang check that every pointer and reference in source names the right address space.
// To clang, one that names none is the thread's own, but to Metal it is an error.
func CheckAddressSpaces(source string) error {
	_, err := clang(strings.ReplaceAll(source, "[[threadgroup(0)]]", ""), strict,
		[]string{"-std=c++14", "-fsyntax-only", "-I", testdata("spaces"), "-x", "c++", "-"})
	if err != nil {
		return err
	}
	for _, pointer := range pointerPattern.FindAllStringSubmatch(source, -1) {
		if !slices.Contains([]string{"device ", "constant ", "threadgroup ", "thread "}, pointer[1]) {
			return fmt.Errorf("%q names no address space", pointer[0])
		}
	}
	return nil
}

// compile builds source into a shared library in dir, unless it is there.
func compile(dir, source string) (string, error) {
	library := filepath.Join(dir, fmt.Sprintf("%x.so", sha256.Sum256([]byte(source))))
	checker, kernels := filepath.Join(dir, "checker.o"), library+".o"
	if _, err := os.Stat(library); err == nil {
		return library, nil
	}
	if _, err := os.Stat(checker); err != nil {
		fibers := testdata("..", "..", "..", "..", "internal", "gpu", "testdata")
		if _, err := clang("", host, []string{"-std=c++17", "-I", fibers, "-c", testdata("checker.cpp"), "-o", checker}); err != nil {
			return "", err
		}
	}
	entries, err := entryPoints(source)
	if err != nil {
		return "", err
	}
	if _, err := clang(source+entries, host, hooked, strict, []string{"-std=c++14", "-I", testdata("run"), "-x", "c++", "-c", "-", "-o", kernels}); err != nil {
		return "", err
	}
	_, err = clang("", []string{"-shared", "-Wl,-z,defs", kernels, checker, "-o", library})
	return library, err
}

// entryPoints writes a C function for each kernel, which binds its parameters by their attributes.
func entryPoints(source string) (string, error) {
	expanded, err := clang(strings.ReplaceAll(source, "#include <metal_stdlib>", ""), []string{"-E", "-P", "-x", "c++", "-"})
	if err != nil {
		return "", err
	}
	var code strings.Builder
	for _, kernel := range kernelPattern.FindAllStringSubmatch(expanded, -1) {
		name, arguments, values := kernel[1], "", []string(nil)
		for parameter := range strings.SplitSeq(kernel[2], ",") {
			parts := parameterPattern.FindStringSubmatch(parameter)
			if parts == nil {
				return "", fmt.Errorf("kernel %s: %s has no attribute", name, parameter)
			}
			value := bindings[parts[1]+" "+parts[2]]
			if structure := argumentsPattern.FindStringSubmatch(parts[1]); structure != nil && parts[2] == "buffer(0)" {
				arguments, value = structure[1], "*static_cast<const "+structure[1]+"*>(arguments)"
			}
			if value == "" {
				return "", fmt.Errorf("kernel %s: %s cannot be bound", name, parameter)
			}
			values = append(values, value)
		}
		fmt.Fprintf(&code, `
extern "C" __attribute__((visibility("default"))) long size_%[1]s() { return sizeof(%[2]s); }
extern "C" __attribute__((visibility("default")))
void run_%[1]s(const void* arguments, void* shared, uint x, uint y, uint z, uint simd, uint simds, uint lane) { %[1]s(%[3]s); }
`, name, arguments, strings.Join(values, ", "))
	}
	return code.String(), nil
}
