/** Copy `text`, and say on the clicked button for a moment whether that worked. */
export async function copyFrom(button: HTMLElement, text: string): Promise<void> {
  const label = button.firstChild as Text;
  try {
    await navigator.clipboard.writeText(text);
    label.data = "Copied";
  } catch {
    label.data = "The browser refused";
  }
  setTimeout(() => {
    label.data = "Copy";
  }, 1500);
}
