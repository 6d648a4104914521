// This module runs the review page. It shows the next question as soon as one is answered, and
// keeps each answer until the server has stored it, so that a reload or a dead server loses none.

import { build } from "./exhibits.js";

const POLL_MILLISECONDS = 2000;
const KEYS = { ArrowLeft: "left", ArrowRight: "right", ArrowDown: "tie", t: "tie", s: "skip" };
const UNDO_KEYS = ["u", "Backspace"];

const byId = (id) => document.getElementById(id);
const kept = JSON.parse(sessionStorage.getItem(location.pathname)) ?? {
  tab: crypto.randomUUID(),
  outbox: [], // These actions have not been stored yet.
  showing: [], // These are the ids of the current question and the next.
  history: [], // These are the ids of the questions that this tab has answered.
};
const questions = new Map();
let isSending = false;
let refusal = "";

function keep() {
  sessionStorage.setItem(location.pathname, JSON.stringify(kept));
}

function current() {
  return questions.get(kept.showing[0]);
}

function act(action) {
  refusal = "";
  kept.outbox.push(action);
  keep();
  showQuestion();
  send();
}

function answer(given) {
  const question = current();
  const isSeen = [...byId("stage").querySelectorAll("img")].every((film) => film.naturalWidth);
  if (question && (isSeen || given === "skip")) {
    kept.history.push(kept.showing.shift());
    act({ kind: "answer", question: question.id, given });
  }
}

function undo() {
  if (kept.history.length) {
    kept.showing.unshift(kept.history.pop());
    act({ kind: "undo", question: kept.showing[0] });
  }
}

async function send() {
  if (isSending) return;
  isSending = true;
  const actions = [...kept.outbox];
  let isStored = false;
  try {
    const response = await fetch("turn", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ tab: kept.tab, actions, showing: kept.showing }),
    });
    const reply = await response.json();
    if (response.ok) {
      kept.outbox.splice(0, actions.length);
      isStored = true;
      take(reply);
    } else {
      showProblem(`${reply.problem} Your answers wait in this tab.`);
    }
  } catch {
    showProblem("The server does not answer. Start proxy-audit review again. Your answers wait in this tab.");
  } finally {
    isSending = false;
  }
  if (isStored && kept.outbox.length) send();
}

function take(reply) {
  refusal = reply.refusals.join(" ") || refusal;
  showProblem(refusal);
  for (const question of reply.questions) {
    const element = questions.get(question.id)?.element ?? build(question);
    questions.set(question.id, { ...question, element });
  }
  // The server does not know yet of what was done while it replied.
  if (!kept.outbox.length) {
    kept.showing = reply.questions.map((question) => question.id);
  }
  const needed = [...kept.showing, ...kept.history.slice(-3), ...reply.questions.map((each) => each.id)];
  for (const id of questions.keys()) {
    if (!needed.includes(id)) questions.delete(id);
  }
  keep();
  showProgress(reply);
  showQuestion();
}

function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

function showProgress(reply) {
  byId("bar").max = Math.max(reply.total, 1);
  byId("bar").value = reply.answered;
  byId("count").textContent = `${reply.answered} of ${reply.total} answered`;
  byId("remark").textContent = reply.remark;
  const [headline, ...details] = (reply.verdict ?? "").split("\n");
  document.body.className = reply.tone;
  byId("headline").textContent = headline;
  byId("verdict").textContent = details.join("\n");
  byId("verdict").hidden = !reply.verdict;
}

function showQuestion() {
  const question = current();
  const isLabel = question?.sides.length === 1;
  const stage = byId("stage");
  const asks = isLabel ? "What is this episode's true return?" : "Which is better?";
  const lack = kept.outbox.length ? "Storing your answers" : "Nothing to answer now";
  byId("ask").textContent = question ? asks : lack;
  byId("choices").hidden = !question || isLabel;
  byId("label").hidden = !isLabel;
  byId("skip").disabled = !question;
  byId("undo").disabled = !kept.history.length;
  if (stage.firstChild !== (question?.element ?? null)) {
    stage.replaceChildren(...(question ? [question.element] : []));
    if (isLabel) {
      byId("value").value = question.draft ?? "";
      byId("value").select();
    }
  }
}

document.addEventListener("keydown", (event) => {
  // A key that is held down would answer questions unseen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isTyping = current()?.sides.length === 1;
  if (isTyping && key !== "s" && key !== "u") return;
  if (UNDO_KEYS.includes(key)) {
    undo();
  } else if (Object.hasOwn(KEYS, key)) {
    answer(KEYS[key]);
  } else {
    return;
  }
  event.preventDefault();
});
for (const button of document.querySelectorAll("[data-choice]")) {
  button.addEventListener("click", () => answer(button.dataset.choice));
}
byId("undo").addEventListener("click", undo);
byId("label").addEventListener("submit", (event) => {
  event.preventDefault();
  const label = byId("value").valueAsNumber;
  if (current()) current().draft = label;
  answer(label);
});
setInterval(send, POLL_MILLISECONDS);
send();
