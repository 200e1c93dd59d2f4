package adapt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cmd/specdec/bundled"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/hub"
	"github.com/specdec/specdec/internal/known"
)

// A donor is a model and the drafter that was trained for it.
type donor struct {
	*specdec.Model
	drafter draft.Info
	// The files of both go into the result.
	files, drafterFiles *checkpoint.Checkpoint
}

func openDonor(ctx context.Context, model *specdec.Model, o Options) (*donor, error) {
	d := &donor{}
	if err := d.open(ctx, model, o); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *donor) open(ctx context.Context, model *specdec.Model, o Options) (err error) {
	info := model.Target.Info()
	var folder fs.FS // of the bundled drafter
	switch pair, found := known.Donor(info); {
	case o.From != "":
		d.drafterFiles, err = openFiles(ctx, o.From, o)
	case known.SameVocabularySize(info.Vocabulary, known.SmolLM2Tokens):
		o.From, o.Donor, folder = known.BundledDrafter, bundled.Model, bundled.Files()
		d.drafterFiles, err = checkpoint.OpenFS(folder, o.From)
	case found:
		o.From = pair.Drafter
		d.drafterFiles, err = openFiles(ctx, o.From, o)
	default:
		err = fmt.Errorf("no drafter is known for a vocabulary of %d tokens: name one to start from, or train one", info.Vocabulary)
	}
	if err != nil {
		return err
	}
	name, err := d.checkDrafter(o.Donor, info.Vocabulary)
	if err != nil {
		return err
	}
	options := specdec.Options{Device: model.Device, Quant: model.Quant, Threads: o.Threads, Progress: o.Download, Draft: o.From}
	if d.files, err = openFiles(ctx, name, o); err == nil {
		d.Model, err = specdec.OpenModel(ctx, name, options)
	}
	if err != nil {
		return fmt.Errorf("the donor: %w", err)
	}
	if err := sameVocabulary(model, d.Model); err != nil {
		return fmt.Errorf("%s cannot use the drafter of %s, since their vocabularies differ: %w", model.Name, d.Name, err)
	}
	// Loading the drafter checks that it fits the donor.
	var drafter draft.Drafter
	if folder != nil {
		drafter, err = d.OpenDrafterFS(folder, options)
	} else {
		drafter, err = d.OpenDrafter(ctx, options)
	}
	if err != nil {
		return err
	}
	d.drafter = drafter.Info()
	if m, _ := d.drafterFiles.Tensor(adapted.MapName); m.Cols() != len(d.drafter.Layers)*d.Target.Info().Hidden {
		return fmt.Errorf("%s reads its target's embedding, or a layer twice, which cannot be adapted", d.drafter.Name)
	}
	return nil
}

func openFiles(ctx context.Context, name string, o Options) (*checkpoint.Checkpoint, error) {
	snapshot, err := hub.Resolve(ctx, name, o.Download)
	if err != nil {
		return nil, err
	}
	files, err := checkpoint.Open(snapshot.Path)
	if err == nil {
		files.Name = snapshot.Name
	}
	return files, err
}

var baseModel = regexp.MustCompile(`(?m)^base_model:\s*(?:-\s*)?(\S.*)`)

// checkDrafter refuses what it can before the donor is downloaded, and returns the donor's name.
func (d *donor) checkDrafter(given string, vocabulary int) (string, error) {
	files := d.drafterFiles
	var config struct {
		Vocabulary  int `json:"vocab_size"`
		Speculators struct {
			Verifier struct {
				Name string `json:"name_or_path"`
			}
		} `json:"speculators_config"`
	}
	_ = json.Unmarshal(files.Config, &config) // Loading the drafter names any fault in it.
	switch record := adapted.RecordOf(files.Config); {
	case !family.IsBlockDrafter(files.Config):
		return "", fmt.Errorf("%s is no block drafter", files.Name)
	case record.Version != 0:
		return "", fmt.Errorf("%s was itself adapted: start from %s", files.Name, record.Drafter)
	case config.Vocabulary != 0 && !known.SameVocabularySize(config.Vocabulary, vocabulary):
		return "", fmt.Errorf("the vocabularies differ: %s has %d tokens, and the model %d", files.Name, config.Vocabulary, vocabulary)
	}
	name := cmp.Or(given, publishedFor(files.Name), config.Speculators.Verifier.Name, cardsBaseModel(files.Files))
	if name == "" {
		return "", fmt.Errorf("%s does not say what its target is: %w", files.Name, ErrNoDonor)
	}
	return name, nil
}

func publishedFor(drafter string) string {
	for _, pair := range known.Published() {
		if known.IsCopy(drafter, pair.Drafter) {
			return pair.Target
		}
	}
	return ""
}

func cardsBaseModel(folder fs.FS) string {
	if folder == nil {
		return ""
	}
	card, _ := fs.ReadFile(folder, "README.md") // A drafter need not have a card.
	if match := baseModel.FindSubmatch(card); match != nil {
		return strings.Trim(string(match[1]), "\"'[] \r")
	}
	return ""
}

// sameVocabulary compares the text of every token. A fine-tune may have added or renamed a few, and the drafter
// then only fails to guess those.
func sameVocabulary(model, donor *specdec.Model) error {
	if donor.Tokenizer == nil {
		return errors.New("the donor has no tokenizer to compare")
	}
	ours, theirs := model.Target.Info().Vocabulary, donor.Target.Info().Vocabulary
	if !known.SameVocabularySize(ours, theirs) {
		return fmt.Errorf("one has %d tokens and the other %d", ours, theirs)
	}
	var differing []int32
	for token := range int32(min(ours, theirs)) {
		if !bytes.Equal(model.Tokenizer.Bytes(token), donor.Tokenizer.Bytes(token)) {
			differing = append(differing, token)
		}
	}
	if len(differing) <= ours/200 {
		return nil
	}
	first := differing[0]
	return fmt.Errorf("%d tokens do, such as %d, which is %q in one and %q in the other",
		len(differing), first, model.Tokenizer.Bytes(first), donor.Tokenizer.Bytes(first))
}

// close drops errors, since everything here was only read.
func (d *donor) close() {
	for _, files := range []*checkpoint.Checkpoint{d.files, d.drafterFiles} {
		if files != nil {
			_ = files.Close()
		}
	}
	if d.Model != nil {
		_ = d.Close()
	}
}
