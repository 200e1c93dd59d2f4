package hub

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxChoicesShown = 40

var (
	partPattern = regexp.MustCompile(`^(.*)-\d{5}-of-(\d{5})(\.gguf)$`)
	// quantPattern finds the weight format that a path names. UD marks Unsloth's mixtures.
	quantPattern = regexp.MustCompile(`(?i)(?:^|[-_./ ])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?))[-./]`)
	// companionPattern matches the files that are published beside a model, and go with it.
	companionPattern = regexp.MustCompile(`(?i)(^|/)(mtp|eagle3|dflash|dspark)-[^/]*$`)
)

// parts returns a GGUF file with the others that llama.cpp's gguf-split made with it, in their order.
func parts(file string) (all []string) {
	match := partPattern.FindStringSubmatch(file)
	if match == nil {
		return []string{file}
	}
	count, _ := strconv.Atoi(match[2]) // five digits
	for i := range max(count, 1) {
		all = append(all, fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[2], match[3]))
	}
	return all
}

// quantOf returns the weight format in a file's name, or else in its folder's, or "".
func quantOf(file string) string {
	for _, text := range []string{path.Base(file), file} {
		if match := quantPattern.FindStringSubmatch(text); match != nil {
			return match[1]
		}
	}
	return ""
}

// ggufModels keeps of a repository's files the first part of each GGUF model. Projectors for images and importance
// matrices are GGUF files too, but no models.
func ggufModels(files []string) (models []string) {
	for _, file := range files {
		lower := strings.ToLower(file)
		isModel := !strings.Contains(lower, "mmproj") && (!strings.Contains(lower, "imatrix") || quantOf(file) != "")
		if isGGUF(file) && isModel && staysInside(file) {
			models = append(models, partPattern.ReplaceAllString(file, "$1-00001-of-$2$3"))
		}
	}
	slices.Sort(models)
	return slices.Compact(models)
}

// tagged returns the models that have a tag as a whole word of their path. Of several it prefers those that are no
// companions, and then those whose format is the tag, so that Q4_K_M is not UD-Q4_K_M.
func tagged(models []string, tag string) []string {
	word := regexp.MustCompile(`(?i)(^|[-_./ ])` + regexp.QuoteMeta(tag) + `($|[-./ ])`)
	found := keep(models, word.MatchString)
	for _, isBetter := range []func(string) bool{
		func(file string) bool { return !companionPattern.MatchString(file) },
		func(file string) bool { return strings.EqualFold(quantOf(file), tag) },
	} {
		if better := keep(found, isBetter); len(better) > 0 {
			found = better
		}
	}
	return found
}

func keep(files []string, wanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !wanted(file) })
}

// choices spells each model as the shortest ending of the repository's name that picks it.
func choices(repo string, models []string) string {
	var endings []string
	for _, file := range models[:min(len(models), maxChoicesShown)] {
		if quant := quantOf(file); quant != "" && slices.Equal(tagged(models, quant), []string{file}) {
			endings = append(endings, ":"+quant)
		} else {
			endings = append(endings, "/"+file)
		}
	}
	if len(models) > maxChoicesShown {
		endings = append(endings, fmt.Sprintf("and %d more", len(models)-maxChoicesShown))
	}
	return fmt.Sprintf("name one as in %s%s (the choices are %s)", repo, endings[0], strings.Join(endings, ", "))
}

// cachedGGUF returns the first part of the named model if all its parts are cached, or "".
func (f *fetcher) cachedGGUF() string {
	files := []string{f.name.file}
	if f.name.tag != "" {
		files = tagged(ggufModels(f.cache.files()), f.name.tag)
	}
	if len(files) != 1 || !f.hasAll(parts(files[0])) {
		return ""
	}
	return parts(files[0])[0]
}

// fetchGGUF returns the first part of the named model.
func (f *fetcher) fetchGGUF(ctx context.Context) (file string, err error) {
	if f.name.tag != "" {
		file, err = f.findTagged(ctx)
	} else if file, err = f.name.file, f.pin(ctx, f.name.file); errors.Is(err, errNoFile) {
		err = f.offerGGUF(ctx, "it has no "+file, fmt.Errorf("it is not a local path, and %s has no %s for it; check the name",
			f.settings.endpoint.Host, file))
	}
	if err != nil {
		return "", err
	}
	return parts(file)[0], f.fetchAll(ctx, parts(file))
}

func (f *fetcher) findTagged(ctx context.Context) (string, error) {
	commit, files, err := f.list(ctx)
	if err != nil {
		return "", err
	}
	models := ggufModels(files)
	switch found := tagged(models, f.name.tag); {
	case len(models) == 0:
		return "", fmt.Errorf("it has no GGUF files; leave out :%s, or name a repository that has them", f.name.tag)
	case len(found) == 0:
		return "", fmt.Errorf("it has no GGUF file for %s; %s", f.name.tag, choices(f.name.repo, models))
	case len(found) > 1:
		return "", fmt.Errorf("it has %d GGUF files for %s; %s", len(found), f.name.tag, choices(f.name.repo, found))
	default:
		return found[0], f.moveTo(commit)
	}
}

// offerGGUF returns an error that lists the repository's GGUF models after a cause, or the other error if it shows none.
func (f *fetcher) offerGGUF(ctx context.Context, cause string, otherwise error) error {
	_, files, _ := f.list(ctx) // Some mirrors list nothing.
	if models := ggufModels(files); len(models) > 0 {
		return fmt.Errorf("%s; %s", cause, choices(f.name.repo, models))
	}
	return otherwise
}
