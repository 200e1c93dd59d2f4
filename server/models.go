package server

import (
	"net/http"
	"path/filepath"
	"slices"
)

type modelCard struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Context int    `json:"max_model_len"`
}

func (s *Server) card(name string) modelCard {
	return modelCard{name, "model", s.created, "specdec", s.context()}
}

// context is the most tokens of a request.
func (s *Server) context() int { return s.engine.Status().Context }

func (s *Server) listModels(x *exchange) error {
	cards := []modelCard{s.card(s.options.Name)}
	for _, alias := range s.options.Aliases {
		cards = append(cards, s.card(alias))
	}
	writeJSON(x, http.StatusOK, record{"object": "list", "data": cards})
	return nil
}

func (s *Server) describeModel(x *exchange) error {
	name, err := s.findModel(x.request.PathValue("name"))
	if err != nil {
		return err
	}
	writeJSON(x, http.StatusOK, s.card(name))
	return nil
}

func (s *Server) readModel(f fields) string {
	var asked string
	f.text("model", &asked)
	name, err := s.findModel(asked)
	f.fail(err)
	return name
}

// findModel accepts an alias, the served name, its last part, or none. A request's name is only ever compared.
func (s *Server) findModel(name string) (string, *apiError) {
	switch {
	case slices.Contains(s.options.Aliases, name):
		return name, nil
	case name == "" || name == s.options.Name || name == filepath.Base(s.options.Name):
		return s.options.Name, nil
	}
	err := failure(http.StatusNotFound, "model_not_found", "this server has no model %.100q; ask for %q", name, s.options.Name)
	err.Param = new("model")
	return "", err
}
