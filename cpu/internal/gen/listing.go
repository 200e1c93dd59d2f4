package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// A listing collects the text of one instruction set's files.
type listing struct {
	suffix               string
	code, stubs, members bytes.Buffer
	data                 []uint32
	labels               int
	macros               []string // their bodies

	arguments map[string]int // offsets in the current function's frame
	symbols   map[gpr]string // within a macro, the parameter that shifts each register's addresses
}

func (l *listing) emit(format string, args ...any) {
	end := "\n"
	if l.symbols != nil {
		end = "; \\\n"
	}
	fmt.Fprintf(&l.code, "\t"+format+end, args...)
}

func (l *listing) newLabel() string {
	l.labels++
	return fmt.Sprint("L", l.labels)
}

func (l *listing) label(name string) { fmt.Fprintf(&l.code, "%s:\n", name) }

// offset spells an address's displacement.
func (l *listing) offset(m mem) string {
	if symbol, ok := l.symbols[m.base]; ok {
		return fmt.Sprintf("(%d+%s)", m.offset, symbol)
	}
	return fmt.Sprint(m.offset)
}

// macro defines body once, to keep unrolled loops short. The result expands it with the addresses based on
// w and on xs shifted.
func (l *listing) macro(w gpr, xs []gpr, body func()) func(wShift, xShift int) {
	start := l.code.Len()
	l.symbols = map[gpr]string{w: "w"}
	for _, x := range xs {
		l.symbols[x] = "x"
	}
	body()
	l.symbols = nil
	text := string(l.code.Bytes()[start:])
	l.code.Truncate(start)
	number := slices.Index(l.macros, text)
	if number < 0 {
		number, l.macros = len(l.macros), append(l.macros, text)
		fmt.Fprintf(&l.code, "#define STEP%d(w, x) \\\n%s\n", number, text)
	}
	return func(wShift, xShift int) { l.emit("STEP%d(%d, %d)", number, wShift, xShift) }
}

// words returns the offset of a run of words in the table of constants.
func (l *listing) words(words ...uint32) int {
	for i := 0; i+len(words) <= len(l.data); i += len(words) {
		if slices.Equal(l.data[i:i+len(words)], words) {
			return 4 * i
		}
	}
	l.data = append(l.data, words...)
	return 4 * (len(l.data) - len(words))
}

// function writes a kernel and makes it a member of the set. The signature is Go's, with a type for each name.
func (g *generator) function(member, signature string, body func()) {
	name := strings.NewReplacer("[panel.", "", "]", "").Replace(strings.ToLower(member[:1])+member[1:]) + g.suffix
	fmt.Fprintf(&g.members, "s.%s = %s\n", member, name)
	fmt.Fprintf(&g.stubs, "\n//go:noescape\nfunc %s%s\n", name, signature)
	fmt.Fprintf(&g.code, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-%[3]d\n", name, signature, g.layOut(signature))
	g.labels = 0
	body()
	g.leave()
}

// layOut notes where the arguments are, and returns their size.
func (l *listing) layOut(signature string) (size int) {
	l.arguments = map[string]int{}
	place := func(name string, bytes, alignment int) {
		l.arguments[name] = (size + alignment - 1) / alignment * alignment
		size = l.arguments[name] + bytes
	}
	parameters, result, _ := strings.Cut(signature[1:], ")")
	for parameter := range strings.SplitSeq(parameters, ", ") {
		switch name, kind, _ := strings.Cut(parameter, " "); {
		case strings.HasPrefix(kind, "[]"):
			place(name+"_base", 8, 8)
			place(name+"_len", 16, 8)
		case kind == "float32":
			place(name, 4, 4)
		default:
			place(name, 8, 8)
		}
	}
	if result != "" {
		place("ret", 4, 8)
	}
	return size
}

func (l *listing) frame(name string) string {
	offset, ok := l.arguments[name]
	if !ok {
		panic("no argument " + name)
	}
	return fmt.Sprintf("%s+%d(FP)", name, offset)
}

func (l *listing) assembly() string {
	var b strings.Builder
	b.WriteString(notice + "//go:build !purego\n\n#include \"go_asm.h\"\n#include \"textflag.h\"\n\n")
	for i, word := range l.data {
		fmt.Fprintf(&b, "DATA constants<>+%d(SB)/4, $0x%08x\n", 4*i, word)
	}
	fmt.Fprintf(&b, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n%s", 4*len(l.data), &l.code)
	return b.String()
}
