// Forms and their fields.

import { useLayoutEffect, useState } from "preact/hooks";

import { el } from "./dom.js";
import { here, varied } from "./links.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Changes } from "./links.js" */

/**
 * @param {() => void} submit
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function form(submit, attributes, ...children) {
  const onSubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { onSubmit, ...attributes }, ...children);
}

/**
 * The attributes that tie a field to a text.
 * @param {string} value
 * @param {(value: string) => void} change
 */
export function bound(value, change) {
  const onInput = (/** @type {Event} */ event) => change(/** @type {HTMLInputElement} */ (event.target).value);
  return { value, onInput, spellcheck: false, autocapitalize: "none", autocomplete: "off" };
}

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [help]
 */
export function labelled(label, control, help) {
  return el("div", { class: "field" }, el("label", {}, el("span", {}, label), control), help && el("small", {}, help));
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} change
 */
export function checkbox(label, checked, change) {
  return el(
    "label",
    { class: "check" },
    el("input", { type: "checkbox", checked, onChange: () => change(!checked) }),
    label,
  );
}

/**
 * @param {[value: string, label: string][]} options
 * @param {Attributes} attributes
 */
export function select(options, attributes) {
  return el("select", attributes, ...options.map(([value, label]) => el("option", { value }, label)));
}

/**
 * @param {string} label
 * @param {string} placeholder
 * @param {Attributes} attributes
 */
export function searchBox(label, placeholder, attributes) {
  return el("input", { type: "search", placeholder, "aria-label": label, ...attributes });
}

/**
 * Some fields' texts.
 * @param {Record<string, string>} initial
 */
export function useFields(initial) {
  const [values, setValues] = useState(initial);
  const field = (/** @type {string} */ name) =>
    bound(values[name], (value) => setValues((old) => ({ ...old, [name]: value })));
  return { values, setValues, field };
}

/**
 * Fields that filter a list through the address. Emptying one, as Esc does, applies at once.
 * @param {string[]} names
 * @param {Changes} alongside what else a new search changes
 */
export function useFilters(names, alongside) {
  const applied = Object.fromEntries(names.map((name) => [name, here().params.get(name) ?? ""]));
  const { values, setValues } = useFields(applied);
  useLayoutEffect(() => setValues(applied), [JSON.stringify(applied)]);
  const submit = (chosen = values) => {
    const trimmed = Object.entries(chosen).map(([name, value]) => [name, value.trim()]);
    location.hash = varied({ ...Object.fromEntries(trimmed), ...alongside });
  };
  const field = (/** @type {string} */ name, appliesAtOnce = false) =>
    bound(values[name], (value) => {
      setValues({ ...values, [name]: value });
      if (appliesAtOnce || value === "") submit({ ...values, [name]: value });
    });
  return { applied, field, submit: () => submit() };
}
