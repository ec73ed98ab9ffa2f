// Light or dark: as the system is, until the button says otherwise.

import { one } from './dom.js';
import { recall, remember } from './storage.js';

export function setUpTheme() {
  const toggle = one(document, '#theme', HTMLButtonElement);
  const system = matchMedia('(prefers-color-scheme: dark)');
  const systemTheme = () => (system.matches ? 'dark' : 'light');
  let chosen = recall('localStorage', 'theme');
  const apply = () => {
    const theme = chosen === 'dark' || chosen === 'light' ? chosen : systemTheme();
    document.documentElement.dataset.theme = theme;
    toggle.textContent = theme === 'dark' ? 'Light' : 'Dark';
    document.dispatchEvent(new Event('themechange'));
  };
  system.addEventListener('change', apply);
  toggle.addEventListener('click', () => {
    const other = document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark';
    // Going back to the system's theme means following the system again.
    chosen = other === systemTheme() ? null : other;
    remember('localStorage', 'theme', chosen);
    apply();
  });
  apply();
}
