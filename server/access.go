package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const anyOrigin = "*"

// cleanOrigins spells origins as browsers do.
func cleanOrigins(given []string) (origins []string, err error) {
	for _, origin := range given {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		parsed, err := url.Parse(origin)
		if origin != anyOrigin && (err != nil || parsed.Host == "" || origin != parsed.Scheme+"://"+parsed.Host || strings.Contains(origin, "*")) {
			return nil, fmt.Errorf("the origin %q must be like https://example.com or http://localhost:3000, or * for all", origin)
		}
		if usual, known := map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme]; known {
			origin = strings.TrimSuffix(origin, usual)
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

// guard lets through the requests that have the key and the method, and come from no page that is shut out.
func (s *Server) guard(method string, answer endpoint) endpoint {
	return func(x *exchange) error {
		switch r := x.request; {
		case s.shutOut(r):
			showToPages(x, anyOrigin)
			return failure(http.StatusForbidden, "cross_origin",
				"this site's pages may not call the server; list its origin, or give a server with no such list an API key")
		case !s.authorized(r):
			x.Header().Set("WWW-Authenticate", "Bearer")
			return failure(http.StatusUnauthorized, "invalid_api_key", "send the server's key as Authorization: Bearer KEY, or as X-Api-Key")
		case r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
			x.Header().Set("Allow", method)
			return failure(http.StatusMethodNotAllowed, "method_not_allowed", "this path takes %s", method)
		}
		return answer(x)
	}
}

func (s *Server) authorized(r *http.Request) bool {
	isKey := func(key string) bool {
		given, wanted := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(s.options.APIKey)) // hides the length too
		return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return s.options.APIKey == "" || strings.EqualFold(scheme, "Bearer") && isKey(bearer) || isKey(r.Header.Get("X-Api-Key"))
}

// listedOrigin returns the entry of Options.Origins that admits a request, or "".
func (s *Server) listedOrigin(r *http.Request) string {
	for _, origin := range [...]string{anyOrigin, r.Header.Get("Origin")} {
		if slices.Contains(s.options.Origins, origin) {
			return origin
		}
	}
	return ""
}

// shutOut reports whether a request comes from a page of another site that is not listed. Without this check, any
// web page could use a server on loopback.
func (s *Server) shutOut(r *http.Request) bool {
	checked := *r
	if r.Header.Get("Sec-Fetch-Mode") == "cors" { // A browser would hide the answer to this GET from its script, and not say why.
		checked.Method = http.MethodPost
	}
	return s.listedOrigin(r) == "" && new(http.CrossOriginProtection).Check(&checked) != nil
}

// admitPages lets the listed sites read the response, and answers a browser's preflight, which never carries the key.
// Every preflight passes, since a page learns nothing from one that fails. The request that follows is still guarded.
func (s *Server) admitPages(x *exchange) (answered bool) {
	origin := s.listedOrigin(x.request)
	if origin != anyOrigin {
		x.Header().Add("Vary", "Origin")
	}
	if origin != "" {
		showToPages(x, origin)
	}
	if x.request.Method != http.MethodOptions {
		return false
	}
	if origin == "" {
		showToPages(x, anyOrigin)
	}
	x.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	x.Header().Set("Access-Control-Allow-Headers", "Authorization, *")
	x.WriteHeader(http.StatusNoContent)
	return true
}

func showToPages(w http.ResponseWriter, origin string) {
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Expose-Headers", "Retry-After, X-Request-Id, Request-Id")
}
