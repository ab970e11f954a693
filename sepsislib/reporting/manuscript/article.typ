// The manuscript's text. Every result comes from `data`, and a passage is omitted if the run lacks its table.
#import "layout.typ": *

#let (counts, results) = (data.counts, data.results)
#let cohort = if counts == none [hourly records] else [#counts.patients patients]
#let origin = if data.is_challenge [the PhysioNet Challenge 2019] else if data.is_simulated [a simulation] else [the source "#data.source"]

#show: manuscript.with(abstract: [
  *Background.* Machine-learning models for the early prediction of sepsis often report a high area under the receiver
  operating characteristic curve (AUROC). Each study chooses its own patients and protocol, so the scores cannot be
  compared, and it is unclear how much of a score the measured values contribute.

  *Methods.* We rebuilt the models of five papers, and ran each as its text describes. We then compared them, our own
  predictors and simple baselines on one task: a risk for every hour of held-out patients in an intensive care unit
  (ICU), scored by AUROC and by the utility of the alarms. The data were #cohort from #origin. As a negative control, we
  retrained each main model with every measured value replaced by noise, keeping the labels, the ICU hour and the times
  of measurement. #if data.missing_notebooks != "" [This run holds only part of that study.]

  *Results.* #if results.abstract == "" [This run has no result for the abstract.] else { results.abstract }

  *Conclusions.* #if data.warning != "" [
    None can be drawn from this run.
  ] else [
    #if data.conclusion != "" [#data.conclusion]
    A score means little without its protocol, and is best reported beside that of the same model on noise.
  ]
])

= Introduction

Sepsis is life-threatening organ dysfunction caused by a dysregulated response to infection#refer("sepsis3"). Its
treatment is urgent, and an ICU records vital signs and laboratory results around the clock, so it is a natural target
for prediction from the electronic health record. Published models often report excellent discrimination. Their
performance elsewhere can be much lower, as an independent validation of one widely deployed model
showed#refer("validation").

A reader who wants to choose among these models faces three difficulties. First, an AUROC belongs to a _protocol_: the
patients who are included, the hours that are scored, the way that gaps are filled, and the way that the test set is
drawn. Papers differ in all of these, and often leave some unstated. Second, a protocol can _leak_, by giving a model
information that it would not have at the bedside. Leakage has inflated results in many fields#refer("leakage"), and
repeated measurements of the same patient invite it. Third, a health record describes the care as well as the patient.
That a test was ordered, and when, is informative whatever its result#refer("process"). A model can therefore score well,
with no leakage, while making little use of physiology.

We studied five papers that span boosted trees, recurrent networks, convolutional networks and a fusion of trees with
networks#refer("zhao", "zargoush", "sakri", "lauritsen", "duan"). They are a convenience sample, not a systematic one.
We asked whether each headline result holds when the text is followed, how the models compare on one common task, and
how much of each score remains when no measured value is real. We put the last question to our own benchmark and
predictor as well, and took the predictor that we distribute to other hospitals.

= Methods

#if data.missing_notebooks != "" [
  _This section describes the whole study. The results of these notebooks are left out, because they were not run or
  did not finish: #data.missing_notebooks._
]

== Data and outcome

#if data.is_challenge [
  We used the public part of the PhysioNet/Computing in Cardiology Challenge 2019#refer("challenge", "challenge_data"),
  which holds ICU stays from two hospital systems in the United States, called A and B. Onset follows the Challenge's
  form of the Sepsis-3 definition, which combines suspected infection (antibiotics and blood cultures) with a rise in the
  Sequential Organ Failure Assessment score.
] else [
  The patients of this run come from #origin. Their records have the form of the PhysioNet/Computing in Cardiology
  Challenge 2019#refer("challenge"), for which the study was designed.
]
A record has one row per hour, with columns for vital signs, laboratory results, demographics and the _ICU hour_, which is
the length of stay so far. An hour is positive from six hours before onset, and a septic patient's record ends at most
three hours after onset. A _control_ is a patient without sepsis.

== The five models

Zhao et al.#refer("zhao") train gradient-boosted trees on handcrafted features of the Challenge's data, and evaluate them
among septic patients. Zargoush et al.#refer("zargoush") train a bidirectional long short-term memory (LSTM) network on
the same data, over a range of observation windows and prediction horizons. Sakri et al.#refer("sakri") combine a
convolutional network with a bidirectional LSTM, on MIMIC-III. Lauritsen et al.#refer("lauritsen") apply a convolutional
network and an LSTM to sequences of raw events from Danish hospitals. Duan et al.#refer("duan") fuse deep features with
handcrafted ones, and networks with trees, on private ICU data.

We implemented each model from its description, and used no code of its authors. Our copies of the texts lacked
their figures and most of their tables. For Lauritsen et al. we had only a
summary of the preprint. For Zargoush et al. we did not obtain the appendix or the public code. A _fidelity table_
compares each element of a paper's method with ours, and separates the choices that we made because the text is silent
from our departures from it#see("fidelity").

#show-table("fidelity")[
  Elements of each paper's method, by how we implemented them. The notebooks list every element.
]

== Reproduction and verdicts

The run _as described_ uses the paper's own cohort definition, split, class balancing and metric. Where the text is
silent we had to choose. For example,
Zhao et al. do not name the unit of their split, and we split by hour. The text of Sakri et al. does not say where a
control's window ends, and we take the end of the record. Only the run as described receives a verdict, and one rule
serves all five papers. On the same data, a headline is _reproduced_ if our AUROC is above it,
within #data.tolerance of it, or has it inside its confidence interval. A lower result is _inconclusive_ if a setting that
we had to choose, or material that we did not consult, could explain it. It is _not reproduced_ only if neither could. If
our data are not the paper's, the headline is _not comparable_, which counts neither for nor against it.

A text can often be interpreted in several ways. We ran the plausible interpretations as _protocol variants_, together
with some that contradict the text, and report the range of each group. A variant that reaches a headline is consistent
with it, but is not evidence of what the authors did. An _ablation_ changes one factor, and gives a paired difference on the
same test examples. Where a change alters the task, we set the two AUROCs side by side and do not subtract them.

== The noise control

A negative control repeats an analysis where the effect of interest cannot be present#refer("negative_controls"). Ours
replaces every measured value with noise, and keeps three things: the labels, the ICU hour and the times of measurement.
The observed values of each variable are permuted into the order of a random score, half of whose variance is fixed for a
patient and half of which changes by the hour. Age, sex and the other fixed attributes are permuted between patients. The
whole pipeline, from filling gaps to choosing a threshold, is then trained and tested again.

What a model scores on noise needs no physiology. It can come from leakage, or from information that is legitimately
available at the bedside, namely the length of stay and which tests were ordered when. The _gain_ of a model is its score
on real values less its score on noise, for the same patients.

== The common benchmark

Every model gives a risk for every hour of every patient, from that hour and earlier ones alone, at the natural
prevalence. There are five fixed folds by patient, stratified by hospital and outcome. With two hospitals, each model is
also trained in one and tested in the other. Imputation, scaling, resampling, early stopping, calibration and the alarm
threshold use training patients only. As a check against leakage, a sample of test records is truncated and scored again,
and a model is rejected if its earlier risks change.

We entered the five models with the changes that hourly prediction requires, and two predictors of our own. Both are
ensembles of boosted trees. The first aims at the highest score. Its features include recent values and trends, the ICU
hour, the history of test ordering, and path signatures as in the Challenge's winning entry#refer("winner"). The second,
the _bedside predictor_, is meant for other hospitals. Its inputs leave out the ICU hour and the frequency of tests, and
its risk cannot fall when a sign such as the heart rate worsens. The baselines include the ICU hour alone and the National
Early Warning Score (NEWS)#refer("news"), which is partial here because the records lack the level of consciousness.

== Metrics and statistical analysis

The AUROC is the probability that a positive example receives a higher risk than a negative one. The _AUROC within the ICU
hour_ compares only patients who have stayed equally long, so the length of stay cannot raise it. _Utility_ is the
Challenge's score for alarms#refer("challenge"). It rewards an alarm from twelve hours before onset to three hours after,
and penalizes false alarms and missed cases. Never alarming earns 0, and perfect alarms earn~1.

Parentheses hold 95% percentile intervals from #data.resamples bootstrap resamples. All models share the resamples, so
differences are paired. #if data.is_earlier_release [
  Some results of this run are from an earlier release of the software. Their intervals resample patients only, and their
  verdicts follow that release's rule.
] else [
  On the benchmark, an AUROC is the mean over the five folds, each trained with its own random seed. Intervals resample the
  seeds or folds together with the patients, so they cover the variation of training. We state a finding about a trained
  model only if it rests on at least #data.min_seed_count seeds, and call any other result _descriptive_.
] We make no correction for multiple comparisons.

#if results.external != "" [
  == External validation

  We scored the distributed bedside predictor, with its calibration and threshold unchanged,
  #if data.is_eicu [
    on ICU stays from the eICU Collaborative Research Database#refer("eicu"). That source seldom records cultures, so
    suspected infection rests on antibiotics alone. The analysis plan was fixed before any model was scored there. It has a
    dated amendment, because the models were later retrained and the rule for onset was corrected.
  ] else [on the source "#data.external_source".]
  The result describes this one frozen model, so its intervals do not cover training. They resample whole hospitals if enough
  of them have a case, and patients otherwise.
]

= Results

#if counts != none [
  == Patients

  The cohort has #counts.patients patients and #counts.hours hours of record#see("cohort"). Of these patients,
  #counts.septic (#counts.septic_share) are septic, and #counts.positive_share of all hours are positive.

  #show-table("cohort")[
    The patients. Values are counts, percentages, or medians with their interquartile ranges. A measurement is each patient's
    median over the first day.
  ]
]

#if "papers" in data.tables [
  == The papers' headlines

  #show-table("papers")[
    Each paper's headline AUROC beside our runs, with 95% confidence intervals. _As described_ follows the paper's
    protocol on our patients, and _on noise_ is its negative control. _Benchmark_ is our build of the same model on the
    common benchmark, which is a different task.
  ]

  #results.verdicts.trim(".", at: end)#see("papers", "headlines"). #results.papers.join(parbreak())

  #if "side_findings" in data.tables [
    The papers also make claims beyond their headlines, for example that one architecture is better than another. We tested
    these as paired differences that the paper predicts to be positive#see("side_findings"). Notebooks 41 to 45 give each
    test. Where our data are not the paper's, a result describes our data only.

    #show-table("side_findings")[
      The number of our tests of each paper's other claims, by outcome. A claim holds in our implementation if the 95%
      confidence interval is above zero, and does not if it is below. A test with fewer than #data.min_seed_count seeds is
      descriptive.
    ]
  ]
]

#show-figures(
  build-figure("headlines", "Bars of AUROC for each paper, on real values and on noise")[
    AUROC under each paper's protocol and on the common benchmark. Each hatched bar is the run above it with every measured
    value replaced by noise, which keeps the labels, the ICU hour and the times of measurement. Black lines are 95%
    confidence intervals.
  ],
  build-figure("variants", "The range of AUROC over each paper's protocol variants")[
    The AUROC of every protocol variant, on real values and on noise. Bands span each group's range. Most variants were
    trained with one seed, and are descriptive.
  ],
)

#if results.variants != "" [
  == Protocol variants and leakage

  #show-table("variant_ranges")[The range of AUROC over each paper's protocol variants. These results are descriptive.]

  The protocol variants show how far a score can move with the interpretation of a text#see("variants", "variant_ranges").
  These results are descriptive. #results.variants

  #if results.leaks != "" [
    We also introduced leaks into our own runs, one at a time#see("leaks"). #results.leaks That we tested a leak with a
    paper's model does not mean that the paper has it.
  ]
]

#if results.protocols != "" [
  == One model under several protocols

  To separate the protocol from the model, we held one boosted-tree model fixed, and varied how the examples and the test
  set are chosen#see("protocols"). #results.protocols Notebook 24 extends this to a look-up table of protocols, in which a
  reader can find that of another study.

  #show-table("protocols")[
    The AUROC of one fixed model under four protocols, with 95% confidence intervals. The ICU hour is an input in the last
    two.
  ]
]

#if "benchmark" in data.tables [
  == The common benchmark

  #show-table("benchmark")[
    The common benchmark: every hour of held-out patients in five-fold cross-validation, with 95% confidence intervals.
    Models are in order of utility, which alone does not show that one is better than another.
  ]

  The main models and baselines were scored on the same hours of the same patients#see("benchmark"). #results.benchmark

  #results.best_model
]

#show-figures(
  build-figure("leaks", "The AUROC that each leak adds")[
    The paired difference in AUROC with and without each leak, with its 95% confidence interval. Each was measured on its
    own task, so the differences do not add up. Those from fewer than #data.min_seed_count seeds are descriptive.
  ],
  build-figure("utilities", "Bars of utility for each model, on real values and on noise")[
    Utility on the common benchmark, on real values and on noise. Black lines are 95% confidence intervals.
  ],
)

#if results.best_gain + results.paper_gains != "" [
  == The benchmark on noise

  #show-table("gains")[
    The gain from measured values: each model's score on the common benchmark less that of its own noise control, as a paired
    difference with a 95% confidence interval.
  ]

  We applied the same negative control to our own benchmark#see("utilities", "gains"). #results.best_gain

  #results.paper_gains
]

#if results.external != "" [
  == Other hospitals

  #show-table("external")[
    External validation, with 95% confidence intervals. Each model keeps its own alarm threshold. An alert is false if it is
    for a control, or more than twelve hours before onset.
  ]

  #results.external.trim(".", at: end)#see("external").
]

#if data.tables.len() == 0 [This run has no result yet.]

= Discussion

#if data.warning != "" [
  #data.warning What follows holds for the design of the study, whatever its results.
]

#if data.warning == "" and data.is_mostly_noise [
  Most of our predictor's utility on this benchmark survived the removal of every measured value. That needs no leakage. The
  length of stay and the tests that were ordered are known at the bedside, and it has been shown before that the process of
  care predicts outcomes#refer("process"). But it changes what a good score means. #if data.is_challenge [
    In the Challenge's data few controls have a long record, so a long stay may mark sepsis more strongly there than in a
    whole ICU.
  ] A model that responds to the ordering of tests may repeat a suspicion that the staff already have, and habits of
  ordering need not carry over to another hospital.
  A high score on this benchmark is therefore weak evidence that a model recognizes the physiology of sepsis.
]

#if data.warning == "" and data.noise_matches != "" [
  A score can be correct and still not show what it is taken to show. Under the protocol of #data.noise_matches, noise
  came within #data.tolerance of real values, or exceeded them. A score from such a protocol cannot tell a model that has
  learnt about sepsis from one that has not. This is a finding about a protocol as we implemented it. It does not show that
  the model is poor, nor what the authors' own code did.
]

The distance between a paper's headline and its model's score on our benchmark does not measure an error. The papers mostly
asked another question, for example whether a window before onset can be told from a window of a control, and three of them
did not use the Challenge's patients. An alarm system faces every hour of every patient, most of whom never become
septic. Scores from the
two kinds of task are not comparable, and neither are scores from two papers with different protocols.

The design of this study suggests four practices that cost little. A report can state the unit by which the data were split,
and where a control's window ends. It can give the score of the ICU hour alone, and the AUROC within the ICU hour. It can
repeat the whole pipeline on noise, and give the gain over it. And it can train with several seeds, so that its intervals
cover training as well as the sample of patients.

= Limitations

This is a retrospective study. It does not show that an alarm helps a patient, and none of its models should guide care. No
chart records the onset of sepsis. A rule derives it from treatment and tests, so a model partly learns what the staff already
suspect, and another rule would label other patients.
#if data.is_challenge [The patients come from two hospital systems in one country, and a septic record ends soon after onset.]

The papers' models are our implementations. No text gave every setting, and a better choice might raise a model's score.
#if data.is_sampled [So that the study runs on an ordinary computer, most models were trained on samples of the hours.]
Our own predictors were developed on the Challenge's public patients, with more tuning than the papers' models received. Their
scores on those patients may be optimistic, and the comparison favours them.

The noise control has limits of its own. The gain over noise is what measured values add to the process of care, and not all
that they hold: the two can carry the same information, since abnormal values prompt further tests. Noise also lacks the
correlations between real variables, and we trained on it with the settings that were chosen for real values.
#if results.external != "" [
  The external validation pools its stays, and cannot speak for any one hospital or subgroup.
  #if data.is_eicu [Its label differs from the Challenge's, so a loss there cannot be attributed to the hospitals alone.]
]

#heading(numbering: none)[Data and code availability]

#if data.is_challenge [
  The Challenge's data are open, from PhysioNet#refer("challenge_data"), under the Creative Commons Attribution 4.0 licence
  and the Open Database License 1.0.
] else if data.is_simulated [
  The patients of this run are simulated, and the software generates them.
] else [
  The software does not distribute the source "#data.source".
]
#if data.external_source == "eicu-demo" [The eICU demo is open, from PhysioNet, under the Open Database License 1.0.]
The code is the Python package sepsislib, under the MIT licence. Its notebooks hold each model and analysis. This manuscript
is generated from the tables of one run, by `sepsis report`.

A run on open data includes the test predictions behind its main results. From these, `sepsis` `verify` `--recompute` rebuilds
those results and their intervals, with no training. The command `sepsis run` repeats one notebook or
the whole study, and `sepsis verify` compares the outcome with the published tables.

#heading(numbering: none)[References]

#show-references()
