package eval

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/specdec/specdec/internal/journal"
)

// A side is as much of a finished evaluation as Compare needs.
type side struct {
	*setup
	answers map[int][]brief // by suite
}

// A brief is an answer without its text.
type brief struct {
	turnName
	tokens  string // a hash
	decoded float64
	rounds  []float64 // by variant
}

func readSide(dir string) (side, error) {
	report, err := ReadReport(dir)
	if err != nil {
		return side{}, err
	}
	s, path := side{report.setup, map[int][]brief{}}, filepath.Join(dir, answersFile)
	log, err := journal.Open(path, func(line journal.Line[answer]) error {
		a := line.Value
		b := brief{turnName: a.turnName, tokens: hashOf(a.Tokens), decoded: float64(len(a.Tokens) - 1)}
		for _, r := range a.Runs {
			b.rounds = append(b.rounds, float64(len(r.Accepted)))
		}
		suite := s.indexOfSuite(suiteInfo{Name: a.Suite, Temperature: *cmp.Or(a.Temperature, &s.Suites[0].Temperature)})
		s.answers[suite] = append(s.answers[suite], b)
		return a.check(s.setup)
	})
	if err != nil {
		return side{}, err
	}
	defer log.Close()
	for suite, info := range s.Suites {
		if runs, _ := report.suiteRuns(suite); len(s.answers[suite]) != runs[0].Answers {
			return side{}, fmt.Errorf("%s has %s for %s and its report counts %d; it is cut short or from another run",
				path, count(len(s.answers[suite]), "answer"), printable(info.Name), runs[0].Answers)
		}
	}
	return s, nil
}
