package decode

// Even a resting drafter costs a few percent in a large batch, since its sessions take every token's captures.
// So at a load where it has kept losing, Generations run without sessions.
const (
	crowd         = 16 // the fewest Generations whose sessions are worth giving up
	verdictRounds = 32 // of which the drafter must lose nearly all
	// A first verdict lasts as long as the drafter would rest anyway, and each one in a row four times as long.
	shortestShed, longestShed = 128, 16384
)

// A shedder remembers the load at which drafting does not pay.
type shedder struct {
	load, term, left int // the verdict, how many rounds it lasts, and how many are left
	// The rounds that have been watched at about one load, and those of them in which drafting paid.
	watchedLoad, watched, won int
}

// watch takes a round in which some Generations could draft, and the rounds of rest that follow it.
func (s *shedder) watch(load int, winning bool, rest int) {
	if 3*load < 2*s.watchedLoad || 2*load > 3*s.watchedLoad || s.watched == verdictRounds {
		s.watchedLoad, s.watched, s.won = load, 0, 0
	}
	s.watched++
	if winning {
		s.won++
	}
	switch {
	case s.watched < verdictRounds || load < crowd:
	case s.won <= verdictRounds/8 && rest >= shortestShed:
		s.load, s.term = max(load*3/4, crowd), min(max(4*s.term, rest), longestShed)
		s.left = s.term
	case s.won > verdictRounds/2 && load >= s.load:
		s.term = 0
	}
}

// sheds reports whether a Generation does better without a session at the present load.
func (l *Loop) sheds(g *Generation) bool {
	return l.shedder.left > 0 && len(l.running) >= l.shedder.load && g.controlled() && len(g.Hint) == 0
}

// shed drops the sessions that do not pay.
func (l *Loop) shed() {
	if l.shedder.left == 0 {
		return
	}
	l.shedder.left--
	for _, g := range l.running {
		if g.state.Session != nil && l.sheds(g) {
			g.dropSession()
		}
	}
}

// watchLoad shows the shedder a round, if most of its Generations could draft.
func (l *Loop) watchLoad() {
	load := 0
	for _, g := range l.running {
		if g.state.Session != nil && g.controlled() {
			load++
		}
	}
	if 4*load >= 3*len(l.running) && !l.caution.noGuesses {
		l.shedder.watch(load, l.speculator.winning(), l.speculator.controller.RestLeft())
	}
}
