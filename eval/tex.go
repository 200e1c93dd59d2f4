package eval

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A page holds this many columns of figures, and rows.
const texColumns, texRows = 4, 20

// texPreamble needs only a basic installation. pdfLaTeX has no glyphs for most of Unicode, so there \unichar shows a code.
const texPreamble = `% Written by specdec. It compiles as it is, and each table can be copied into a paper.
\documentclass{article}
\usepackage[landscape,margin=2cm]{geometry}
\usepackage{graphicx,iftex}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline\let\midrule\hline\let\bottomrule\hline}
\ifPDFTeX\newcommand{\unichar}[2]{[U+#2]}\else\newcommand{\unichar}[2]{#1}\fi
\newcommand{\shrink}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
\raggedright
`

// writeTeX writes a paper's tables: the suites side by side at each temperature, and then each suite's categories.
func (r *Report) writeTeX(w io.Writer) error {
	var text strings.Builder
	text.WriteString(texPreamble)
	fmt.Fprintf(&text, "\\section*{Drafters for %s}\n", texText(printable(r.setup.Model.Name)))
	for _, fact := range slices.Concat(r.setup.facts(), r.setup.commands()) {
		fmt.Fprintf(&text, "%s: %s\\par\n", fact[0], texText(printable(fact[1])))
	}
	text.WriteString("\\medskip Brackets are 95\\% bootstrap intervals over prompts. Differences are paired.\\par\n")
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "%s\\par\n", texText(note))
	}
	floats := 0
	for _, d := range slices.Concat(r.suiteTables(), r.texCategoryTables()) {
		for _, part := range d.Table.split(texColumns, texRows) {
			part.writeTeX(&text, d.Title)
			if floats++; floats%10 == 0 {
				text.WriteString("\\clearpage\n") // LaTeX holds back only so many tables.
			}
		}
	}
	text.WriteString("\\end{document}\n")
	_, err := io.WriteString(w, text.String())
	return err
}

// suiteTables has a column for each suite, and a table for each figure and temperature.
func (r *Report) suiteTables() (tables []detail) {
	for suite, info := range r.setup.Suites {
		if runs, _ := r.suiteRuns(suite); runs[0].Answers == 0 {
			continue
		}
		for _, f := range r.categoryFigures(suite) {
			title := fmt.Sprintf("%s; %s", texCaptions[f.title], info.Sampling)
			t := r.table(suite, []column{{printable(info.Name), func(index int, run Run) string { return f.cell(r.categoriesAndAll(index)[len(run.Categories)]) }}})
			if i := slices.IndexFunc(tables, func(d detail) bool { return d.Title == title }); i >= 0 {
				tables[i].Table.appendFigures(t)
			} else {
				tables = append(tables, detail{title, t})
			}
		}
	}
	return tables
}

var texCaptions = map[string]string{
	"pooled length":       "Acceptance length, pooled",
	"per prompt (DFlash)": "Acceptance length, as the mean of each answer's",
	"pooled, minus best":  "Pooled acceptance length, minus that of the suite's best run",
	"speed-up":            "Speed-up over plain decoding",
}

func (r *Report) texCategoryTables() (tables []detail) {
	for suite, info := range r.setup.Suites {
		runs, _ := r.suiteRuns(suite)
		if len(runs[0].Categories) < 2 {
			continue
		}
		for _, f := range r.categoryFigures(suite) {
			var columns []column
			for n, c := range runs[0].Categories {
				columns = append(columns, column{fmt.Sprintf("%s (%d)", categoryName(c), c.Prompts), func(_ int, run Run) string { return f.cell(run.Categories[n]) }})
			}
			tables = append(tables, detail{fmt.Sprintf("%s, by category of %s; %s", texCaptions[f.title], printable(info.Name), info.Sampling), r.table(suite, columns)})
		}
	}
	return tables
}

func (t table) writeTeX(w *strings.Builder, caption string) {
	fmt.Fprintf(w, "\n\\begin{table}[htbp]\n\\centering\n\\caption{%s.}\n\\smallskip\n\\shrink{\\begin{tabular}{%s%s}\n\\toprule\n",
		texText(caption), strings.Repeat("l", t.Labels), strings.Repeat("r", len(t.Header)-t.Labels))
	for n, row := range append([][]string{t.Header}, t.Rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			// TeX cannot measure a line of more than a few metres.
			if cells[i] = texText(fmt.Sprintf("%.80s", cell)); utf8.RuneCountInString(cell) > 80 {
				cells[i] += `\dots`
			}
			if value, interval, ok := strings.Cut(cell, " ["); n > 0 && i >= t.Labels && ok {
				cells[i] = fmt.Sprintf(`$%s$ {\scriptsize$[%s$}`, value, interval)
			} else if n > 0 && i >= t.Labels && !strings.HasPrefix(cell, "best") {
				cells[i] = "$" + cell + "$"
			}
		}
		w.WriteString(strings.Join(cells, " & ") + " \\\\\n")
		if n == 0 {
			w.WriteString("\\midrule\n")
		}
	}
	w.WriteString("\\bottomrule\n\\end{tabular}}\n\\end{table}\n")
}

var (
	// Brackets and stars have braces so that a command before them cannot take them as its own.
	texMarks = map[rune]string{
		'\\': `\textbackslash{}`, '~': `\textasciitilde{}`, '^': `\textasciicircum{}`, '<': `\textless{}`, '>': `\textgreater{}`, '|': `\textbar{}`,
		'{': `\{`, '}': `\}`, '#': `\#`, '$': `\$`, '%': `\%`, '&': `\&`, '_': `\_`, '[': `{[}`, ']': `{]}`, '*': `{*}`,
		'"': `\texttt{"}`, '`': "{`}", 'ß': `\ss{}`, 'ø': `\o{}`, 'Ø': `\O{}`, 'æ': `\ae{}`, 'Æ': `\AE{}`, 'ł': `\l{}`, 'Ł': `\L{}`,
		'–': `\textendash{}`, '—': `\textemdash{}`, '’': `'`, '‘': "{`}", '“': "{``}", '”': `{''}`, '…': `\dots{}`,
	}
	texAccents = map[rune]string{0x300: "`", 0x301: "'", 0x302: "^", 0x303: "~", 0x304: "=", 0x306: "u", 0x307: ".", 0x308: `"`, 0x30a: "r", 0x30b: "H", 0x30c: "v", 0x327: "c"}
)

// texText escapes a text into ASCII, but for the first argument of \unichar.
func texText(text string) string {
	var out strings.Builder
	previous := ' '
	for _, r := range norm.NFC.String(text) {
		switch parts := []rune(norm.NFD.String(string(r))); {
		case texMarks[r] != "":
			out.WriteString(texMarks[r])
		case r == '-' && previous == '-':
			out.WriteString("{}-") // Two would be a dash.
		case r < ' ' || r == 0x7f:
			out.WriteByte(' ')
		case r < utf8.RuneSelf:
			out.WriteRune(r)
		case len(parts) == 2 && parts[0] < utf8.RuneSelf && texMarks[parts[0]] == "" && texAccents[parts[1]] != "":
			fmt.Fprintf(&out, `\%s{%c}`, texAccents[parts[1]], parts[0])
		default:
			fmt.Fprintf(&out, `\unichar{%c}{%04X}`, r, r)
		}
		previous = r
	}
	return out.String()
}
